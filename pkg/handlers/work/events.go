package work

import (
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// standInPrefix marks a UID that we use for a moment in place of a work's own.
const standInPrefix = "reset-"

// StandIn returns the UID that stands in for uid.
func StandIn(uid types.UID) types.UID { return standInPrefix + uid }

// RealUID returns the UID that uid stands in for, or else uid itself.
func RealUID(uid types.UID) types.UID {
	return types.UID(strings.TrimPrefix(string(uid), standInPrefix))
}

// A Reset is a copy of the spec at version 0 that goes ahead of it.
type Reset int

// The resets.
const (
	NoReset Reset = iota
	// ResetVersion makes the agent take a lower version: it ignores those, except for 0, after which it takes any.
	ResetVersion
	// ResetStatus also makes it forget the work's status, and keep the resources, as it does when another UID takes the name.
	ResetStatus
	// ResetAlone is ResetStatus without the spec, for when the edge must first show that it has forgotten.
	ResetAlone
)

// SpecEvents renders the offer's spec. They must be published in order.
func (o *Offer) SpecEvents(action wire.Action, reset Reset) ([]*wire.Event, error) {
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
	if reset == NoReset {
		return []*wire.Event{spec}, err
	}
	first := render(wire.SpecUpdate, 0, "reset")
	if reset != ResetVersion {
		first.ResourceID = string(StandIn(o.UID))
	}
	if reset == ResetAlone {
		return []*wire.Event{first}, err
	}
	return []*wire.Event{first, spec}, err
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
