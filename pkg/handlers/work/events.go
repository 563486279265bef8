package work

import (
	"strconv"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// SpecEvent renders the offer's spec under a version and a revision, which are usually its own.
func (o *Offer) SpecEvent(action wire.Action, version int64, revision string) (*wire.Event, error) {
	event := o.event(action, version, wireMetadata{
		Name:        o.Name,
		Labels:      with(o.Labels, v1alpha1.RevisionLabel, revision),
		Annotations: with(o.Annotations, v1alpha1.ClusterUIDAnnotation, string(o.clusterUID)),
	})
	var err error
	event.Payload, err = o.payload()
	return event, err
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
