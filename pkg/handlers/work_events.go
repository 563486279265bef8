package handlers

import (
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// standInPrefix marks a UID that we use for a moment in place of a work's own.
const standInPrefix = "reset-"

// SpecEvents renders the offer's spec. They must be published in order.
//
// The agent ignores a version below the one that it holds, except for 0, after
// which it takes any: lower sends that first. And it forgets a work's status,
// but keeps its resources, when another UID takes the name: MustReapply uses that.
func (o *Offer) SpecEvents(action wire.Action, lower bool) ([]*wire.Event, error) {
	payload, err := o.payload()
	render := func(action wire.Action, version int64, revision string) *wire.Event {
		event := o.event(action, version, wireMetadata{
			Name:        o.Name,
			Labels:      with(o.Labels, v1alpha1.RevisionLabel, revision),
			Annotations: with(o.Annotations, v1alpha1.ClusterUIDAnnotation, string(o.clusterUID)),
		})
		event.Payload = payload
		return event
	}
	spec := render(action, o.Version, o.WireRevision())
	if !lower && !o.MustReapply() {
		return []*wire.Event{spec}, err
	}
	reset := render(wire.SpecUpdate, 0, "reset")
	if o.MustReapply() {
		reset.ResourceID = standInPrefix + reset.ResourceID
	}
	return []*wire.Event{reset, spec}, err
}

// DeleteEvent renders the delete of a terminating offer. Without the name, a
// restarted agent would report Deleted and leave the workload.
func (o *Offer) DeleteEvent() *wire.Event {
	event := o.event(wire.SpecDelete, o.Version+1, wireMetadata{Name: o.Name})
	event.DeletedAt = o.DeletionTimestamp.Time
	return event
}

func (o *Offer) event(action wire.Action, version int64, metadata wireMetadata) *wire.Event {
	return &wire.Event{
		Kind: wire.Works, Action: action, Cluster: o.Namespace,
		ResourceID: string(o.UID), ResourceVersion: strconv.FormatInt(version, 10), Metadata: metadata.String(),
	}
}

// StatusRequests renders a status resync as events that each fit a packet. No
// hashes at all asks for every work that the edge holds.
func StatusRequests(cluster string, hashes []wire.ResourceHash, maxPacketSize int) []*wire.Event {
	const (
		entryBytes = len(`{"resourceID":"","statusHash":""},`) + 2*maxIDBytes
		maxEntries = 500 // the agent searches the list once for each of its works
	)
	lists := slices.Collect(slices.Chunk(hashes, max(min((maxPacketSize-envelopeBytes)/entryBytes, maxEntries), 1)))
	if len(lists) == 0 {
		lists = append(lists, nil)
	}
	events := make([]*wire.Event, len(lists))
	for i, list := range lists {
		payload, _ := json.Marshal(wire.StatusResync{Hashes: list}) // ids and hashes are checked to be plain text
		events[i] = &wire.Event{Kind: wire.Works, Action: wire.StatusResyncRequest, Cluster: cluster, Payload: payload}
	}
	return events
}
