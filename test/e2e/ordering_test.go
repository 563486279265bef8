package e2e

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"
)

func TestDeleteNamesItsWorkForARestartedAgent(t *testing.T) {
	f := newFleet(t)
	bridge := f.startBridge()
	edge := f.addEdge()
	web := edge.createWork("web", "v1").awaitApplied()

	edge.kill()
	bridge.Kill()
	web.delete()
	edge.connect()
	bridge.restart()
	web.awaitGone()
	edge.requireRemoved("web")
}

func TestNoSpecFollowsItsDelete(t *testing.T) {
	f := newFleet(t)
	bridge := f.startBridge("--audit-interval=1s")
	edge := f.addEdge()
	web := edge.createWork("web", "v1").awaitApplied()
	resume := edge.drop(isDeleted)
	web.set("v2").delete()
	first := edge.await("the delete is sent", isDelete)

	// Each of these would resend a live work.
	web.update(func(w *workv1.ManifestWork) { w.Labels = map[string]string{"edited": "late"} })
	restarted := time.Now()
	edge.connect()
	edge.await("the restarted agent gets the delete", isDelete, since(restarted))
	bridge.restart()
	resume()

	web.awaitGone()
	edge.requireNo("spec after the delete", isSpec, since(first.at))
	edge.requireRemoved("web")
}

func requireSuccessorSurvives(old, successor *work) {
	edge := successor.edge
	t := edge.f.t
	t.Helper()
	successor.awaitApplied()
	edge.awaitCount(3, "the bridge has audited", isStatusRequest, since(time.Now()))
	must(t, edge.runs(successor.name, successor.value))
	edge.requireNo("delete of the old work after its successor", isDelete, old.is, since(edge.await("the successor is sent", isSpec, successor.is).at))
}

func TestReusedNameWaitsForItsPredecessor(t *testing.T) {
	f := newFleet(t)
	f.startBridge("--audit-interval=1s")
	edge := f.addEdge()
	old := edge.createWork("web", "old").awaitApplied()
	old.delete().awaitGone()
	successor := edge.createWork("web", "new")
	requireSuccessorSurvives(old, successor)
	edge.requireRemoved("web")

	// With the finalizer stripped, the hub no longer keeps the two apart.
	resume := edge.drop(isDeleted)
	successor.forceDelete()
	third := edge.createWork("web", "newer")
	edge.awaitCount(2, "the delete is repeated", isDelete, successor.is)
	edge.requireNo("spec before the predecessor's Deleted", isSpec, third.is)
	resume()
	requireSuccessorSurvives(successor, third)
	edge.requireRemoved("web", "web")
}

func TestStrippedFinalizerDoesNotLetAnOldDeleteHitTheSuccessor(t *testing.T) {
	t.Parallel()
	for name, away := range map[string]func(*daemon, *edge) (back func()){
		"while the agent is down":  func(_ *daemon, e *edge) func() { e.kill(); return e.connect },
		"while the link is cut":    func(_ *daemon, e *edge) func() { e.link.Cut(); return e.link.Restore },
		"while the bridge is down": func(b *daemon, _ *edge) func() { b.Kill(); return b.restart },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			bridge := f.startBridge("--audit-interval=1s", "--stray-grace=1s")
			edge := f.addEdge()
			old := edge.createWork("web", "old").awaitApplied()
			back := away(bridge, edge)
			old.forceDelete()
			successor := edge.createWork("web", "new")
			back()
			requireSuccessorSurvives(old, successor)
		})
	}
}

func TestOrphanPolicyIsAppliedBeforeTheDelete(t *testing.T) {
	t.Parallel()
	for name, away := range map[string]func(*edge) (back func()){
		"back to back":            func(*edge) func() { return func() {} },
		"while the agent is down": func(e *edge) func() { e.kill(); return e.connect },
		"when the spec is lost":   func(e *edge) func() { e.dropNext(2, isSpec); return func() {} },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.startBridge()
			edge := f.addEdge()
			all := edge.createWork("all", "v1").awaitApplied()
			some := edge.createWork("listed", "v1", func(w *workv1.ManifestWork) {
				w.Spec.Workload.Manifests = append(w.Spec.Workload.Manifests, configMap(edge.name, "unlisted", "v1"))
			}).awaitApplied()

			back := away(edge)
			all.update(orphanAll).delete()
			some.update(func(w *workv1.ManifestWork) {
				w.Spec.DeleteOption = &workv1.DeleteOption{
					PropagationPolicy: workv1.DeletePropagationPolicyTypeSelectivelyOrphan,
					SelectivelyOrphan: &workv1.SelectivelyOrphan{OrphaningRules: []workv1.OrphaningRule{{Resource: "configmaps", Namespace: edge.name, Name: "listed"}}},
				}
			}).delete()
			back()

			all.awaitGone()
			some.awaitGone()
			edge.requireRemoved("unlisted")
		})
	}
}

// An agent never applies a completed work again, so the policy has no effect unless the bridge sees to it.
func TestOrphanPolicyOnACompletedWorkKeepsItsWorkload(t *testing.T) {
	t.Parallel()
	for name, restart := range map[string]bool{"agent running": false, "agent restarted": true} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.startBridge()
			edge := f.addEdge()
			job := edge.createWork("job", "v1", completesAtOnce)
			cleaned := edge.createWork("cleaned", "v1", completesAtOnce)
			job.awaitCondition(workv1.WorkComplete, metav1.ConditionTrue)
			cleaned.awaitCondition(workv1.WorkComplete, metav1.ConditionTrue)
			edge.removeByHand("cleaned")
			cleaned.awaitCondition(workv1.WorkAvailable, metav1.ConditionFalse)
			if restart {
				edge.kill()
			}
			job.update(orphanAll).delete()
			cleaned.update(orphanAll).delete()
			if restart {
				edge.connect()
			}
			job.awaitGone()
			cleaned.awaitGone()
			edge.requireRemoved("cleaned")
			if edge.workload("cleaned") != nil {
				t.Error("the work that was cleaned up ran again")
			}
		})
	}
}

func TestCompletedWorkDoesNotRunAgain(t *testing.T) {
	f := newFleet(t)
	bridge := f.startBridge()
	edge := f.addEdge()
	cleaned, kept := edge.createWork("cleaned", "v1", completesAtOnce), edge.createWork("kept", "v1", completesAtOnce)
	cleaned.awaitCondition(workv1.WorkComplete, metav1.ConditionTrue)
	kept.awaitCondition(workv1.WorkComplete, metav1.ConditionTrue)
	edge.removeByHand("cleaned") // as a Job's time to live does

	// The second round shows that the hub still knows what the restarted agent cannot work out.
	for range 2 {
		edge.kill()
		bridge.restart()
		restarted := time.Now()
		edge.connect()
		for _, job := range []*work{cleaned, kept} {
			edge.await(job.name+" is held again, and so not evicted", job.is, since(restarted), func(m message) bool { return len(m.status.Conditions) > 1 })
		}
		cleaned.awaitCondition(workv1.WorkAvailable, metav1.ConditionFalse)
		if edge.workload("cleaned") != nil {
			t.Fatal("the completed work ran again")
		}
		cleaned.awaitCondition(workv1.WorkComplete, metav1.ConditionTrue)
	}
	kept.delete().awaitGone()
	edge.requireRemoved("cleaned", "kept")
}
