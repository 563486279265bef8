package registration

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func (s *Service) checkVersion(kind wire.Kind) error {
	if kind == wire.AddOnsV1beta1 && !s.serves[kube.AddOnsV1beta1] {
		return fmt.Errorf("%w: the hub does not serve v1beta1 add-ons", wire.ErrUnknownType)
	}
	return nil
}

func (s *Service) receiveAddOnStatus(event *wire.Event) error {
	if _, err := s.admit(event.Cluster, false); err != nil {
		return err
	}
	if err := s.checkVersion(event.Kind); err != nil {
		return err
	}
	request, err := handlers.DecodeObject[metav1.PartialObjectMetadata](event.Payload)
	if err != nil {
		return err
	}
	if err := checkOwner(event, request.Namespace); err != nil {
		return err
	}
	held := s.addOns.Get(event.Cluster, request.Name)
	if held == nil {
		return fmt.Errorf("%w: the cluster has no add-on %.80q", wire.ErrNotFound, request.Name)
	}
	// The update is tried now as well, so that a bad one cannot displace a good one that waits.
	if _, err := handlers.UpdateAddOnStatus(held, event.Kind, event.Payload, time.Now()); err != nil {
		return err
	}
	key := queue.Key{Cluster: event.Cluster, Name: held.Name}
	if !s.addOnRequests.Put(key, event, len(event.Payload)) {
		return wire.ErrBacklogFull
	}
	s.addOnLane.Add(key)
	return nil
}

// syncAddOn stores the status that waits for one add-on. A key without a name stands for all of a cluster's.
func (s *Service) syncAddOn(ctx context.Context, key queue.Key) error {
	if key.Name == "" {
		return s.markAddOnsUnknown(ctx, key.Cluster)
	}
	event := s.addOnRequests.Get(key)
	if event == nil {
		return nil
	}
	err := edit(ctx, s.addOns, kube.PatchStatus, key.Cluster, key.Name, func(held *handlers.AddOn) (*handlers.AddOn, error) {
		if _, err := s.admit(key.Cluster, false); err != nil {
			return nil, err
		}
		return handlers.UpdateAddOnStatus(held, event.Kind, event.Payload, time.Now())
	})
	if err = s.settle(event, err); err == nil {
		s.addOnRequests.Done(key, event)
	}
	return err
}

// markAddOnsUnknown follows the cluster's changes and not the add-ons', so it cannot fight whoever else sets their health.
func (s *Service) markAddOnsUnknown(ctx context.Context, cluster string) error {
	var failures []error
	for _, addOn := range s.addOns.In(cluster) {
		failures = append(failures, edit(ctx, s.addOns, kube.PatchStatus, cluster, addOn.Name, func(held *handlers.AddOn) (*handlers.AddOn, error) {
			return handlers.AddOnOfUnknownCluster(held, s.ours(cluster), time.Now()), nil
		}))
	}
	return errors.Join(failures...)
}

func (s *Service) addOnChanged(change kube.Change[*handlers.AddOn]) {
	cluster := s.served(change.Object().Namespace)
	if cluster == nil {
		return
	}
	if change.Old == nil && handlers.ClusterUnknown(cluster) {
		s.addOnLane.Add(queue.Key{Cluster: cluster.Name})
	}
	s.publishAddOn(change)
}
