package registration

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	inventory "sigs.k8s.io/cluster-inventory-api/apis/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/writes"
	"github.com/ocm-mqtt-bridge/bridge/internal/kind"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/profile"
)

func profileKind(namespace string) declaration {
	return declaration{
		Kind: kind.Kind{Resource: kube.Profiles, Need: kind.Optional, Feature: "ClusterProfiles", Rights: []kube.Access{
			{Namespace: namespace, Verbs: []string{"get", "list", "watch", "create", "patch", "delete"}},
			{Namespace: namespace, Subresource: "status", Verbs: []string{"patch"}},
		}},
		setUp: func(s *Service) {
			s.recentlySynced = utilcache.NewExpiring()
			s.profiles = addCache(s, kube.Source[*inventory.ClusterProfile]{Resource: kube.Profiles, Namespace: namespace},
				func(change kube.Change[*inventory.ClusterProfile]) { s.profileQueue.Add(change.Object().Name) })
			s.profileQueue = addQueue(s, "profiles", writes.PerLane/2, s.syncProfile)
			addClusterListener(s, func(name string, _ clusterChange) { s.profileQueue.Add(name) })
		},
	}
}

// eventKind is for the Events of profiles.
func eventKind(namespace string) declaration {
	return declaration{Kind: kind.Kind{Resource: kube.Events, Need: kind.Incidental, Feature: "Events", Rights: []kube.Access{
		{Namespace: namespace, Verbs: []string{"create"}},
	}}}
}

func (s *Service) syncProfile(ctx context.Context, name string) error {
	if !s.config.Hub.On(kube.Profiles) {
		return nil
	}
	namespace := s.config.ProfileNamespace
	want := func(held *inventory.ClusterProfile) (*inventory.ClusterProfile, profile.Reason) {
		return profile.HandleChange(held, s.config.Clusters.Get("", name), s.config.Source, namespace, time.Now())
	}
	held := s.profiles.Get(namespace, name)
	wanted, reason := want(held)
	switch {
	case reason == profile.NameTaken:
		s.config.Log.Warn("another manager's ClusterProfile has the name of a served cluster: choose another --profile-namespace",
			"namespace", namespace, "cluster", name, "manager", held.Spec.ClusterManager.Name)
		return nil
	case equality.Semantic.DeepEqual(held, wanted):
		return nil
	}
	s.config.Log.Debug("changing a ClusterProfile", "cluster", name, "reason", reason)
	switch reason {
	case profile.ClusterGone:
		// Our cache of clusters may be behind our cache of profiles.
		if err := s.config.Clusters.Refresh(ctx, "", name); err != nil {
			return err
		}
		return s.profiles.Apply(ctx, namespace, name, func(held *inventory.ClusterProfile) *kube.Write[*inventory.ClusterProfile] {
			if _, reason := want(held); reason != profile.ClusterGone {
				return nil
			}
			return kube.Remove(held)
		})
	case profile.Missing:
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
			wanted, _ := want(held)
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

func (s *Service) recordSynced(ctx context.Context, synced *inventory.ClusterProfile) {
	// Otherwise an edge whose status flaps would fill the hub with Events.
	if _, recent := s.recentlySynced.Get(synced.UID); recent || !s.config.Hub.On(kube.Events) {
		return
	}
	s.recentlySynced.Set(synced.UID, true, time.Minute)
	now := metav1.Now()
	err := s.config.Client.Send(ctx, kube.Events, synced.Namespace, "", kube.Create, corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: synced.Name + "-"},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: kube.Profiles.APIVersion(), Kind: kube.Profiles.Kind, Namespace: synced.Namespace, Name: synced.Name, UID: synced.UID,
		},
		Type: corev1.EventTypeNormal, Reason: "Synced", Message: "Synced from ManagedCluster " + synced.Name,
		Source: corev1.EventSource{Component: profile.Manager}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
	if err != nil && ctx.Err() == nil {
		s.config.Log.Warn("recording an Event failed", "cluster", synced.Name, "error", err)
	}
}
