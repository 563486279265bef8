package registration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/writes"
	"github.com/ocm-mqtt-bridge/bridge/internal/kind"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/addon"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func addOnKind() declaration {
	return declaration{
		Kind: kind.Kind{Resource: kube.AddOns, Need: kind.Optional, Feature: "add-ons", Rights: []kube.Access{
			{Verbs: []string{"get", "list", "watch"}},
			{Subresource: "status", Verbs: []string{"patch"}},
		}},
		routes: addOnRoutes(wire.AddOns),
		setUp: func(s *Service) {
			s.addOns = addCache(s, kube.Source[*objects.AddOn]{Resource: kube.AddOns}, s.addOnChanged)
			s.addOnStatuses = newEditor(s, s.addOns, kube.PatchStatus, addon.HandleStatus)
			s.addOnStatuses.queue = addQueue(s, "addons", writes.PerLane, s.addOnStatuses.store)
			s.unknownAddOnQueue = addQueue(s, "addons_unknown", writes.PerLane, s.markAddOnsUnknown)
			addClusterListener(s, func(name string, change clusterChange) {
				if objects.ClusterUnknown(change.New) {
					s.unknownAddOnQueue.Add(name)
				}
			})
			addFeed(s, s.addOnFeed(wire.AddOns))
		},
	}
}

// addOnV1beta1Kind exists only on the wire. The bridge reads and writes the same add-ons as v1alpha1.
func addOnV1beta1Kind() declaration {
	return declaration{
		Kind:   kind.Kind{Resource: kube.AddOnsV1beta1, Need: kind.Incidental, Feature: "v1beta1 add-ons"},
		routes: addOnRoutes(wire.AddOnsV1beta1),
		setUp:  func(s *Service) { addFeed(s, s.addOnFeed(wire.AddOnsV1beta1)) },
	}
}

func addOnRoutes(version wire.Kind) routes {
	onlyStatus := forbid("an edge sets only the status of an add-on")
	return routes{
		{Kind: version, Action: wire.StatusUpdate}:      inServedVersion(func(s *Service, event *wire.Event) error { return s.addOnStatuses.receive(event) }),
		{Kind: version, Action: wire.SpecResyncRequest}: inServedVersion(resyncBy(addon.HandleResync)),
		{Kind: version, Action: wire.SpecCreate}:        onlyStatus,
		{Kind: version, Action: wire.SpecUpdate}:        onlyStatus,
		{Kind: version, Action: wire.SpecDelete}:        onlyStatus,
	}
}

func inServedVersion(receive receiver) receiver {
	return func(s *Service, event *wire.Event) error {
		if event.Kind == wire.AddOns || s.config.Hub.On(kube.AddOns) && s.config.Hub.On(kube.AddOnsV1beta1) {
			return receive(s, event)
		}
		return cmp.Or(s.request(event).Admit(), fmt.Errorf("%w: the hub does not serve v1beta1 add-ons", wire.ErrUnknownType))
	}
}

func (s *Service) addOnFeed(version wire.Kind) feed {
	return feed{
		kind: version,
		objects: func(cluster *clusterv1.ManagedCluster) (addOns []metav1.Object) {
			for _, addOn := range s.addOns.In(cluster.Name) {
				addOns = append(addOns, addOn)
			}
			return addOns
		},
		convert: func(addOn metav1.Object) (metav1.Object, error) {
			return objects.AddOnAs(version, addOn.(*objects.AddOn))
		},
	}
}

// markAddOnsUnknown follows the cluster's changes and not the add-ons', so it cannot fight whoever else sets their health.
func (s *Service) markAddOnsUnknown(ctx context.Context, cluster string) error {
	var failures []error
	for _, addOn := range s.addOns.In(cluster) {
		failures = append(failures, edit(ctx, s.addOns, kube.PatchStatus, cluster, addOn.Name, func(held *objects.AddOn) (*objects.AddOn, error) {
			return addon.HandleClusterUnknown(held, s.ours(cluster), time.Now()), nil
		}))
	}
	return errors.Join(failures...)
}

func (s *Service) addOnChanged(change kube.Change[*objects.AddOn]) {
	cluster := s.served(change.Object().Namespace)
	if cluster == nil {
		return
	}
	var old metav1.Object
	if change.Old != nil {
		old = change.Old
	} else if objects.ClusterUnknown(cluster) {
		s.unknownAddOnQueue.Add(cluster.Name)
	}
	s.publish(cluster.Name, old, wire.AddOns, wire.AddOnsV1beta1)
}
