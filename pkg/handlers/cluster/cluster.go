// Package cluster decides what an edge's events do to its ManagedCluster.
package cluster

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// HandleJoin returns the pending cluster to create for a join request. It returns nil if the hub has
// the cluster already: an agent that has restarted joins again, and is sent what the hub holds.
func HandleJoin(r handlers.Request, bridgeNamespaces ...string) (*clusterv1.ManagedCluster, error) {
	sent, err := decode(r.Event)
	if err != nil {
		return nil, err
	}
	if r.Cluster != nil {
		if err := r.AdmitPending(); err != nil {
			return nil, err
		}
		_, err := MergeUpdate(r.Cluster, sent)
		return nil, err
	}
	pending, err := Pending(r.Event.Cluster, r.Source, bridgeNamespaces...)
	if err != nil {
		return nil, err
	}
	return MergeUpdate(pending, sent)
}

// Pending returns a new cluster that waits for acceptance, if it may have the name.
func Pending(name, source string, bridgeNamespaces ...string) (*clusterv1.ManagedCluster, error) {
	if err := objects.CheckClusterName(name, bridgeNamespaces...); err != nil {
		return nil, fmt.Errorf("%w: %w", wire.ErrForbidden, err)
	}
	return &clusterv1.ManagedCluster{
		TypeMeta:   metav1.TypeMeta{APIVersion: clusterv1.GroupVersion.String(), Kind: "ManagedCluster"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1alpha1.SourceLabel: source}},
		Spec:       clusterv1.ManagedClusterSpec{LeaseDurationSeconds: objects.DefaultLeaseSeconds},
	}, nil
}

// HandleUpdate returns the cluster with the annotations and client configs that its edge sent.
func HandleUpdate(r handlers.Request) (*clusterv1.ManagedCluster, error) {
	if err := r.Admit(); err != nil {
		return nil, err
	}
	sent, err := decodeEditOf(r.Cluster, r.Event)
	if err != nil {
		return nil, err
	}
	return MergeUpdate(r.Cluster, sent)
}

// HandleStatus returns the cluster with the status that its edge reported.
func HandleStatus(r handlers.Request) (*clusterv1.ManagedCluster, error) {
	if err := r.Admit(); err != nil {
		return nil, err
	}
	sent, err := decodeEditOf(r.Cluster, r.Event)
	if err != nil {
		return nil, err
	}
	wanted := *r.Cluster
	if wanted.Status, err = MergeStatus(r.Cluster.Status, sent.Status, r.Now); err != nil {
		return nil, err
	}
	return &wanted, nil
}

// HandleResync returns the version of its cluster that an edge holds. A pending one may ask, to learn that it is accepted.
func HandleResync(r handlers.Request) (wire.Holdings, error) {
	if err := r.AdmitPending(); err != nil {
		return nil, err
	}
	return objects.DecodeHoldings(r.Event.Payload)
}

// JudgeName returns conditions with a mark if the cluster was made, by hand or by a command, with a name that no join would get.
func JudgeName(name string, conditions []metav1.Condition, now time.Time, bridgeNamespaces ...string) []metav1.Condition {
	if err := objects.CheckClusterName(name, bridgeNamespaces...); err != nil {
		return objects.WithConditions(conditions, now, metav1.Condition{
			Type: objects.ConditionNameAllowed, Status: metav1.ConditionFalse, Reason: "ReservedNamespace", Message: err.Error(),
		})
	}
	meta.RemoveStatusCondition(&conditions, objects.ConditionNameAllowed)
	return conditions
}

func decode(event *wire.Event) (*clusterv1.ManagedCluster, error) {
	sent, err := objects.Decode[clusterv1.ManagedCluster](event.Payload)
	if err != nil {
		return nil, err
	}
	return sent, objects.CheckOwner(event, sent.Name)
}

// decodeEditOf refuses an edit of an earlier cluster of the same name. The resourceVersion
// does not count, because an edge sets only fields that nobody else does.
func decodeEditOf(held *clusterv1.ManagedCluster, event *wire.Event) (*clusterv1.ManagedCluster, error) {
	sent, err := decode(event)
	if err == nil && cmp.Or(sent.UID, held.UID) != held.UID {
		return nil, fmt.Errorf("%w: cluster %s has been deleted and created again", wire.ErrOutdated, held.Name)
	}
	return sent, err
}
