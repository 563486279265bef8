package registration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kind"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// lockoutKey holds a line "NAME N" for each cluster whose boxes before number N are locked out. The broker's run.sh turns them into its ACL.
const lockoutKey = "boxes"

func lockoutKind(features Features) declaration {
	list := features.Lockouts
	if list.Name == "" {
		return declaration{}
	}
	return declaration{
		Kind: kind.Kind{Resource: kube.ConfigMaps, Need: kind.Incidental, Feature: "lock-outs", Rights: []kube.Access{
			{Namespace: list.Namespace, Name: list.Name, Verbs: []string{"get", "list", "watch", "patch"}},
		}},
		setUp: func(s *Service) {
			queue := addQueue(s, "lockouts", 1, s.syncLockouts)
			source := kube.Source[*corev1.ConfigMap]{Resource: kube.ConfigMaps, Namespace: list.Namespace, FieldSelector: "metadata.name=" + list.Name}
			s.lockouts = addCache(s, source, func(change kube.Change[*corev1.ConfigMap]) {
				s.lockedOutBoxes.Store(new(parseLockouts(change.New)))
				queue.Add(list.Name)
			})
			addListener(s, s.identities, func(change kube.Change[*identity.Edge]) {
				if record := change.New; record == nil || record.Status.LockedOut != record.Box() || record.Box() != s.lockedOut()[record.Name] {
					queue.Add(list.Name)
				}
			})
		},
	}
}

// lockedOut returns the broker's list, which must not be modified.
func (s *Service) lockedOut() map[string]int {
	if boxes := s.lockedOutBoxes.Load(); boxes != nil {
		return *boxes
	}
	return nil
}

func parseLockouts(list *corev1.ConfigMap) map[string]int {
	boxes := map[string]int{}
	if list != nil {
		for line := range strings.Lines(list.Data[lockoutKey]) {
			name, number, _ := strings.Cut(strings.TrimSpace(line), " ")
			if box, err := strconv.Atoi(number); err == nil && box > 0 && wire.CheckName(name) == nil {
				boxes[name] = max(box, boxes[name])
			}
		}
	}
	return boxes
}

// syncLockouts only ever adds to the list, so a hub that has lost a record opens the broker to nobody.
func (s *Service) syncLockouts(ctx context.Context, name string) error {
	namespace := s.config.Lockouts.Namespace
	wanted := map[string]int{}
	for _, record := range s.identities.All() {
		if record.Box() > 0 && wire.CheckName(record.Name) == nil {
			wanted[record.Name] = record.Box()
		}
	}
	if s.lockouts.Get(namespace, name) == nil && len(wanted) > 0 {
		s.config.Log.Warn("revoked edges are not locked out at the broker, because the ConfigMap of --lockouts does not exist", "configMap", s.config.Lockouts.String())
		return nil
	}
	err := edit(ctx, s.lockouts, kube.Patch, namespace, name, func(held *corev1.ConfigMap) (*corev1.ConfigMap, error) {
		for cluster, box := range parseLockouts(held) {
			wanted[cluster] = max(box, wanted[cluster])
		}
		var text strings.Builder
		for _, cluster := range slices.Sorted(maps.Keys(wanted)) {
			fmt.Fprintln(&text, cluster, wanted[cluster])
		}
		if text.String() == held.Data[lockoutKey] {
			return nil, nil
		}
		list := *held
		list.Data = map[string]string{lockoutKey: text.String()}
		return &list, nil
	})
	for cluster, box := range s.lockedOut() {
		// Another source's bridge may have another broker.
		if held := s.config.Clusters.Get("", cluster); held == nil || handlers.Ours(held, s.config.Source) || held.Labels[v1alpha1.SourceLabel] == "" {
			err = errors.Join(err, s.editIdentity(ctx, cluster, func(record *identity.Edge) *identity.Edge {
				record.Status.LockedOut = box
				return record
			}))
		}
	}
	return err
}
