package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

func livesFor(seconds int64) workEdit {
	return func(w *workv1.ManifestWork) {
		w.Spec.DeleteOption = &workv1.DeleteOption{PropagationPolicy: workv1.DeletePropagationPolicyTypeForeground, TTLSecondsAfterFinished: &seconds}
	}
}

// awaitStamp returns the annotation that says when the work completed.
func (w *work) awaitStamp() (stamp string) {
	w.edge.f.t.Helper()
	w.await("says when it completed", func(object *workv1.ManifestWork) error {
		stamp = object.Annotations[v1alpha1.CompletedAtAnnotation]
		return expect(stamp != "", "it does not")
	})
	return stamp
}

func TestACompleteWorkIsDeletedAfterItsTimeToLive(t *testing.T) {
	f := newFleet(t)
	bridge := f.startBridge()
	e := f.addEdge()
	running := e.createWork("running", "1", livesFor(0)).awaitApplied()
	copied := e.createWork("copied", "1", completesAtOnce, livesFor(0), func(w *workv1.ManifestWork) {
		w.Labels = map[string]string{workv1alpha1.ManifestWorkReplicaSetControllerNameLabelKey: "default.copied"}
	})
	copied.awaitCondition(workv1.WorkComplete, metav1.ConditionTrue)
	hour := e.createWork("hour", "1", completesAtOnce, livesFor(3600))
	stamp := hour.awaitStamp()

	created := time.Now()
	e.createWork("at-once", "1", completesAtOnce, livesFor(0)).awaitGone()
	bridge.awaitLog("it is Complete, and its ttlSecondsAfterFinished of 0 has passed")
	soon := e.createWork("soon", "1", completesAtOnce, livesFor(2))
	soon.awaitGone()
	must(t, expect(time.Since(created) >= 2*time.Second, "it was deleted early"))

	// A restart neither starts the time again, nor forgets what has run out meanwhile.
	late := e.createWork("late", "1", completesAtOnce, livesFor(3600))
	_, subject, _ := strings.Cut(late.awaitStamp(), " ")
	bridge.Kill()
	late.update(func(w *workv1.ManifestWork) {
		w.Annotations[v1alpha1.CompletedAtAnnotation] = time.Now().Add(-time.Hour).Format(time.RFC3339) + " " + subject
	})
	bridge.restart()
	late.awaitGone()
	must(t, expect(hour.awaitStamp() == stamp, "the restart began the time anew"))

	hour.update(livesFor(1)).awaitGone()
	must(t, expect(running.get().DeletionTimestamp == nil && copied.get().DeletionTimestamp == nil, "a work was deleted that has not expired"))
	e.requireRemoved("at-once", "soon", "late", "hour")
}

func TestFanOutDoesNotRunAnExpiredTemplateAgain(t *testing.T) {
	f := newFleet(t)
	bridge := f.startTemplateBridge()
	e := f.addEdge()
	job, fannedOut := e.createTemplate("job", "1"), f.refIn(e.name, "job")
	run := func(name string, ttl int) {
		job.patch(fmt.Sprintf(`{"spec":{"manifestWorkTemplate":{"workload":{"manifests":[%s]},"deleteOption":{"ttlSecondsAfterFinished":%d},
			"manifestConfigs":[{"resourceIdentifier":{"resource":"configmaps","namespace":%q,"name":%q},
			"conditionRules":[{"condition":"Complete","type":"CEL","celExpressions":["true"]}]}]}}}`, configMap(e.name, name, "1").Raw, ttl, e.name, name))
	}
	awaitExpiry := func(runs int) {
		t.Helper()
		eventually(t, "the reference has expired", func() error {
			return errors.Join(expect(len(e.removed()) >= runs, "the edge has lost %v", e.removed()), fannedOut.absent())
		})
	}
	// Fan-out goes through all of a cluster's templates at once, so a new one shows that it has passed over the job.
	requireStaysAway := func(witness string) {
		t.Helper()
		next := e.createTemplate(witness, "1")
		next.selectClusters(v1alpha1.SourceLabel)
		e.awaitWorkload(witness, "1")
		must(t, fannedOut.absent())
	}
	run("first", 1)
	job.selectClusters(v1alpha1.SourceLabel)
	awaitExpiry(1)
	requireStaysAway("after-expiry")
	f.awaitStatus(nil, fmt.Sprintf("%s/job %d - 0 0 0 0 0 0 1", job.namespace, job.get().Generation))

	run("first", 0)
	bridge.restart()
	requireStaysAway("after-edit-and-restart")
	e.requireRemoved("first")

	run("second", 0)
	awaitExpiry(2)
	requireStaysAway("after-second-run")
	e.requireRemoved("first", "second")

	// One that a user made expires too.
	byHand := e.createRef("by-hand", job)
	byHand.awaitGone()
	e.requireRemoved("first", "second", "second")

	must(t, f.hub.clusters.Delete(f.ctx, e.name, metav1.DeleteOptions{}))
	job.await("forgets the deleted cluster", func(object *workv1alpha1.ManifestWorkReplicaSet) error {
		return expect(meta.FindStatusCondition(object.Status.Conditions, "1.removals.bridge.open-cluster-management.io/"+f.source) == nil, "it has %v", object.Status.Conditions)
	})
}
