package main

import (
	"context"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A shape is the size of a spec, made of ConfigMaps.
type shape struct{ manifests, entries int }

var (
	small = shape{manifests: 1, entries: 11}  // 1 KB, with a status of 1 KB
	large = shape{manifests: 10, entries: 35} // 29 KB, with a status of 6.5 KB
)

// spec returns a ManifestWorkSpec. Its data is random, so that it does not compress unfairly well.
func (s shape) spec(variant int) fields {
	random := rand.NewChaCha8([32]byte{byte(variant), byte(variant >> 8), byte(variant >> 16), byte(variant >> 24)})
	manifests := make([]jsontext.Value, s.manifests)
	for m := range manifests {
		text := fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"config-%d","namespace":"app"},"data":{`, m)
		for e := range s.entries {
			var value [32]byte
			_, _ = random.Read(value[:]) // never fails
			text = fmt.Appendf(text, `"setting-%02d":"%s",`, e, hex.EncodeToString(value[:]))
		}
		manifests[m] = append(text[:len(text)-1], "}}"...)
	}
	return fields{"workload": fields{"manifests": manifests}}
}

// A workload spreads works evenly over the clusters.
type workload struct {
	shape
	distinct int // how many different specs there are; 0 means that all differ
}

func (r *rig) workKey(i int) key {
	return key{clusterName(i % r.size.clusters), fmt.Sprint("work-", i/r.size.clusters)}
}

func (r *rig) createWork(ctx context.Context, w workload, i int) (*object, error) {
	variant := i
	if w.distinct > 0 {
		variant %= w.distinct
	}
	return r.api.create(ctx, kube.Works, r.workKey(i), fields{"spec": w.spec(variant)})
}

func (r *rig) createWorks(ctx context.Context, w workload) ([]*object, error) {
	works := make([]*object, r.size.works)
	return works, r.parallel(ctx, "creating works", len(works), func(ctx context.Context, i int) (err error) {
		works[i], err = r.createWork(ctx, w, i)
		return err
	})
}

// editWork gives a work a spec that no work was created with. Each edit needs its own number.
func (r *rig) editWork(ctx context.Context, k key, s shape, edit int) (*object, error) {
	return r.api.patch(ctx, kube.Works, k, fields{"spec": s.spec(-1 - edit)})
}

// workState is all that a status is made from.
type workState struct {
	version   int64
	manifests int
	available bool
	note      string // tells one status from the next
}

var transitionTime = metav1.NewTime(time.Now().Truncate(time.Second))

// status has the size and the conditions of the stock agent's.
func (s workState) status() wire.BundleStatus {
	condition := func(kind, reason, message string) metav1.Condition {
		return metav1.Condition{
			Type: kind, Status: metav1.ConditionTrue, Reason: reason, Message: message,
			ObservedGeneration: s.version, LastTransitionTime: transitionTime,
		}
	}
	status := wire.BundleStatus{Conditions: []metav1.Condition{condition(workv1.WorkApplied, "Complete", "Every manifest is applied")}}
	each := []metav1.Condition{condition(workv1.ManifestApplied, "Complete", "The manifest is applied")}
	if s.available {
		status.Conditions = append(status.Conditions, condition(workv1.WorkAvailable, "ResourcesAvailable", s.note))
		each = append(each, condition(workv1.ManifestAvailable, "ResourceAvailable", "It exists"), condition("StatusFeedbackSynced", "NoFeedback", ""))
	}
	for m := range s.manifests {
		status.ResourceStatus = append(status.ResourceStatus, workv1.ManifestCondition{
			ResourceMeta: workv1.ManifestResourceMeta{
				Ordinal: int32(m), Version: "v1", Kind: "ConfigMap", Resource: "configmaps", Namespace: "app", Name: fmt.Sprint("config-", m),
			},
			Conditions: each,
		})
	}
	return status
}

// putWorkStatus is the floor's write of the status that an edge would report.
func (r *rig) putWorkStatus(ctx context.Context, work *object, s shape, note string) (*object, error) {
	state := workState{version: work.Metadata.Generation, manifests: s.manifests, available: true, note: note}
	return r.api.putStatus(ctx, kube.Works, work, state.status().WorkStatus())
}

// availableVersion is the version whose final status a work has, or 0.
func availableVersion(o *object) int64 {
	if c := meta.FindStatusCondition(o.Status.Conditions, workv1.WorkAvailable); c != nil {
		return c.ObservedGeneration
	}
	return 0
}

func available(o *object) bool { return availableVersion(o) == o.Metadata.Generation }

func availableAt(generation int64) func(*object) bool {
	return func(o *object) bool { return availableVersion(o) == generation }
}

// appliedAndAvailable is for real agents, whose conditions can also be False.
func appliedAndAvailable(o *object, generation int64) bool {
	holds := func(kind string) bool {
		c := meta.FindStatusCondition(o.Status.Conditions, kind)
		return c != nil && c.Status == metav1.ConditionTrue && c.ObservedGeneration == generation
	}
	return holds(workv1.WorkApplied) && holds(workv1.WorkAvailable)
}

func noted(note string) func(*object) bool {
	return func(o *object) bool {
		c := meta.FindStatusCondition(o.Status.Conditions, workv1.WorkAvailable)
		return c != nil && c.Message == note
	}
}
