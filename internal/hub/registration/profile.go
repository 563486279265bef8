package registration

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	inventory "sigs.k8s.io/cluster-inventory-api/apis/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
)

func (s *Service) profileChanged(change kube.Change[*inventory.ClusterProfile]) {
	s.profileLane.Add(queue.Key{Cluster: change.Object().Name})
}

func (s *Service) syncProfile(ctx context.Context, key queue.Key) error {
	if !s.serves[kube.Profiles] {
		return nil
	}
	namespace, name := s.config.ProfileNamespace, key.Cluster
	want := func(held *inventory.ClusterProfile) *inventory.ClusterProfile {
		return handlers.WantedProfile(held, s.config.Clusters.Get("", name), s.config.Source, namespace, time.Now())
	}
	held := s.profiles.Get(namespace, name)
	switch wanted := want(held); {
	case held != nil && held.Spec.ClusterManager.Name != handlers.ProfileManager && s.served(name) != nil:
		s.config.Log.Warn("another manager's ClusterProfile has the name of a served cluster: choose another --profile-namespace",
			"namespace", namespace, "cluster", name, "manager", held.Spec.ClusterManager.Name)
		return nil
	case equality.Semantic.DeepEqual(held, wanted):
		return nil
	case wanted == nil:
		// Our cache of clusters may be behind our cache of profiles.
		if err := s.config.Clusters.Refresh(ctx, "", name); err != nil {
			return err
		}
		return s.profiles.Apply(ctx, namespace, name, func(held *inventory.ClusterProfile) *kube.Write[*inventory.ClusterProfile] {
			if held == nil || want(held) != nil {
				return nil
			}
			return kube.Remove(held)
		})
	case held == nil:
		if err := s.ensureNamespace(ctx, namespace, nil); err != nil {
			return err
		}
		if err := create(ctx, s.profiles, wanted); err != nil {
			return err
		}
	}

	// The status is a subresource, so each part of the profile takes a write of its own.
	for _, verb := range []kube.Verb{kube.Patch, kube.PatchStatus} {
		err := edit(ctx, s.profiles, verb, namespace, name, func(held *inventory.ClusterProfile) (*inventory.ClusterProfile, error) {
			wanted := want(held)
			if wanted == nil {
				return nil, nil
			}
			part := *held
			if verb == kube.Patch {
				part.Labels, part.Spec = wanted.Labels, wanted.Spec
			} else {
				part.Status = wanted.Status
			}
			return &part, nil
		})
		if err != nil {
			return err
		}
	}
	if synced := s.profiles.Get(namespace, name); synced != nil && synced != held {
		s.recordSynced(ctx, synced)
	}
	return nil
}

func (s *Service) recordSynced(ctx context.Context, profile *inventory.ClusterProfile) {
	// Otherwise an edge whose status flaps would fill the hub with Events.
	if _, recent := s.recentlySynced.Get(profile.UID); recent || !s.serves[kube.Events] {
		return
	}
	s.recentlySynced.Set(profile.UID, true, time.Minute)
	now := metav1.Now()
	err := s.config.Client.Send(ctx, kube.Events, profile.Namespace, "", kube.Create, corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: profile.Name + "-"},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: kube.Profiles.APIVersion(), Kind: kube.Profiles.Kind, Namespace: profile.Namespace, Name: profile.Name, UID: profile.UID,
		},
		Type: corev1.EventTypeNormal, Reason: "Synced", Message: "Synced from ManagedCluster " + profile.Name,
		Source: corev1.EventSource{Component: handlers.ProfileManager}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
	if err != nil && ctx.Err() == nil {
		s.config.Log.Warn("recording an Event failed", "cluster", profile.Name, "error", err)
	}
}
