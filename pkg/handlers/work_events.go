package handlers

import (
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// SpecEvent renders the offer's spec.
func (o *Offer) SpecEvent(action wire.Action) (*wire.Event, error) {
	return o.specEvent(action, o.Version, o.Revision)
}

// ResetEvent renders the spec as version 0. The agent ignores a version below
// the one that it holds, except for 0, after which it takes any.
func (o *Offer) ResetEvent() (*wire.Event, error) {
	return o.specEvent(wire.SpecUpdate, 0, "reset")
}

func (o *Offer) specEvent(action wire.Action, version int64, revision string) (*wire.Event, error) {
	event := o.event(action, version, wireMetadata{
		Name:        o.Name,
		Labels:      with(o.Labels, v1alpha1.RevisionLabel, revision),
		Annotations: with(o.Annotations, v1alpha1.ClusterUIDAnnotation, string(o.clusterUID)),
	})
	var err error
	event.Payload, err = o.payload()
	return event, err
}

func (o *Offer) payload() ([]byte, error) {
	if o.Status.FinishedAt != o.Version || o.Spec.Payload == nil {
		return o.Spec.Payload, nil
	}
	strategy := workv1.UpdateStrategyTypeReadOnly
	if o.Spec.Orphans && !o.Applied() {
		// Read-only would report the policy as applied and leave the owner references.
		strategy = workv1.UpdateStrategyTypeCreateOnly
	}
	return withStrategy(o.Spec.Payload, o.Status.Finished, strategy)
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
