package health

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

const (
	revisionAnnotation = "deployment.kubernetes.io/revision"
	// mountInterval is how often a waiting pod's mounts are looked up. The pod does not change when one of two missing ones arrives.
	mountInterval = time.Minute
)

// An inquiry looks among a workload's pods for why it is not ready.
type inquiry struct {
	client   *kube.Client
	workload workload
	alarm    *time.Timer // wakes the follower when time alone changes the answer
	alarmAt  time.Time
	last     string // the cause that was last given
	// answers are those of the API server that the last search used, and earlier those of the one before.
	answers, earlier map[question]bool
}

type question struct {
	resource *kube.Resource
	name     string
	occasion string // it is asked again when this changes
}

// cause returns a fault of a pod of the object's current revision, or nothing.
func (q *inquiry) cause(ctx context.Context, object *unstructured.Unstructured, cache *kube.Cache[*pod]) string {
	q.alarm.Stop()
	q.alarmAt, q.earlier, q.answers = time.Time{}, q.answers, map[question]bool{}
	var causes []string
	if q.workload.kind == kindPod {
		var fields podFields
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &fields); err == nil {
			causes = append(causes, q.describe(ctx, fields.fault()))
		}
	} else {
		for _, p := range cache.In(q.workload.namespace) {
			if slices.Contains(p.workloads(), q.workload) && !p.over() && q.isCurrent(ctx, p.trouble, object) {
				causes = append(causes, q.describe(ctx, &p.fault))
			}
		}
	}
	if causes = slices.DeleteFunc(causes, func(cause string) bool { return cause == "" }); len(causes) == 0 {
		q.last = ""
	} else if !slices.Contains(causes, q.last) {
		q.last = slices.Min(causes)
	}
	return q.last
}

func (f *fault) over() bool { return !f.until.IsZero() && !time.Now().Before(f.until) }

func (q *inquiry) describe(ctx context.Context, f *fault) string {
	switch {
	case f == nil || f.over() || f.crash && q.workload.kind == kindJob: // a Job's backoffLimit says when it has failed
		return ""
	case time.Now().Before(f.from):
		q.wakeAt(f.from)
		return ""
	case !f.until.IsZero():
		q.wakeAt(f.until)
	}
	period := time.Now().Truncate(mountInterval)
	for _, m := range f.mounts {
		if q.ask(ctx, question{m.resource, m.name, period.String()}, func(found *metav1.ObjectMeta) bool { return found == nil }) {
			q.wakeAt(period.Add(mountInterval))
			return fmt.Sprintf("%s %q, which a pod mounts, does not exist", m.resource.Kind, m.name)
		}
	}
	return f.message
}

func (q *inquiry) isCurrent(ctx context.Context, t *trouble, object *unstructured.Unstructured) bool {
	switch q.workload.kind {
	case kindDeployment:
		// Until the new ReplicaSet has pods, the Deployment's revision may still be the old one.
		updated, _, _ := unstructured.NestedInt64(object.Object, "status", "updatedReplicas")
		revision := object.GetAnnotations()[revisionAnnotation]
		return updated > 0 && q.ask(ctx, question{&replicaSets, t.owner.name, string(t.ownerUID) + revision}, func(set *metav1.ObjectMeta) bool {
			return set != nil && set.UID == t.ownerUID && metav1.IsControlledBy(set, object) && set.Annotations[revisionAnnotation] == revision
		})
	case kindStatefulSet:
		revision, _, _ := unstructured.NestedString(object.Object, "status", "updateRevision")
		return t.ownerUID == object.GetUID() && t.revision == revision
	case kindDaemonSet:
		return t.ownerUID == object.GetUID() && t.revision == object.GetAnnotations()["deprecated.daemonset.template.generation"]
	default:
		return t.ownerUID == object.GetUID()
	}
}

// ask reads an object once, and returns what test makes of it, or of nil if there is none. It is false if the object cannot be read.
func (q *inquiry) ask(ctx context.Context, about question, test func(*metav1.ObjectMeta) bool) bool {
	for _, known := range []map[question]bool{q.answers, q.earlier} {
		if answer, asked := known[about]; asked {
			q.answers[about] = answer
			return answer
		}
	}
	var found *metav1.PartialObjectMetadata
	data, err := q.client.Get(ctx, *about.resource, q.workload.namespace, about.name)
	if err == nil {
		found, err = kube.JSON[metav1.PartialObjectMetadata](data)
	}
	switch {
	case err == nil:
		q.answers[about] = test(&found.ObjectMeta)
	case apierrors.IsNotFound(err):
		q.answers[about] = test(nil)
	case apierrors.IsForbidden(err):
		q.answers[about] = false
	default:
		q.wakeAt(time.Now().Add(retryInterval))
	}
	return q.answers[about]
}

func (q *inquiry) wakeAt(at time.Time) {
	if q.alarmAt.IsZero() || at.Before(q.alarmAt) {
		q.alarmAt = at
		q.alarm.Reset(time.Until(at))
	}
}
