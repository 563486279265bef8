package e2e

import (
	"os/exec"
	"strconv"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

func TestAReferenceRunsItsTemplateAndFollowsEdits(t *testing.T) {
	f := newFleet(t)
	f.startTemplateBridge()
	e := f.addEdge()
	web := e.createTemplate("web", "1")
	r := e.createRef("site", web)
	r.awaitRevision(web)
	e.awaitWorkload("web", "1")
	if manifests := r.get().Status.ResourceStatus.Manifests; len(manifests) != 1 || manifests[0].ResourceMeta.Name != "web" {
		t.Errorf("the resource status is %+v", manifests)
	}

	web.set("2")
	if testbed.Real() {
		wait := exec.CommandContext(f.ctx, "kubectl", "--kubeconfig", f.hub.Kubeconfig, "--cache-dir", t.TempDir(), "-n", e.name,
			"wait", "referencework/site", "--for=jsonpath={.status.templateGeneration}=2", "--timeout", patience().String())
		if out, err := wait.CombinedOutput(); err != nil {
			t.Fatalf("kubectl wait: %v: %s", err, out)
		}
		must(t, e.runs("web", "2"))
	}
	r.awaitRevision(web)

	r.delete()
	r.awaitGone()
	e.requireRemoved("web")
}

func TestTheVersionOfAReferenceRisesWithEveryChangeOfContent(t *testing.T) {
	f := newFleet(t)
	bridge := f.startTemplateBridge()
	e := f.addEdge()
	first, second := e.createTemplate("first", "1"), e.createTemplate("second", "1")
	r := e.createRef("site", first)
	r.awaitRevision(first)

	// The edge gets two edits that the hub never hears of, and then the reference is pointed at a younger template.
	hear := e.drop(fromEdge)
	for _, value := range []string{"2", "3"} {
		first.set(value)
		e.awaitWorkload("first", value)
	}
	bridge.Kill()
	r.patch(`{"spec":{"workReference":{"name":"second"}}}`)
	hear()
	bridge.restart()
	r.awaitRevision(second)
	e.awaitWorkload("second", "1")

	// The template is made again while the bridge is down and the edge offline.
	second.set("2")
	r.awaitRevision(second)
	second.awaitProtected()
	bridge.Kill()
	e.link.Cut()
	second.forceDelete()
	second = e.createTemplate("second", "again")
	bridge.restart()
	e.link.Restore()
	r.awaitRevision(second)
	e.awaitWorkload("second", "again")

	version, content := 0, ""
	for _, spec := range e.messages(isSpec, r.is) {
		sent, err := strconv.Atoi(spec.ResourceVersion)
		must(t, err)
		if sent < version || sent == version && string(spec.Payload) != content {
			t.Errorf("version %d followed version %d with other content", sent, version)
		}
		version, content = sent, string(spec.Payload)
	}
}

func TestAMissingOrEmptyTemplateLeavesTheEdgeAlone(t *testing.T) {
	f := newFleet(t)
	f.startTemplateBridge("--audit-interval=1s", "--stray-grace=1s")
	e := f.addEdge()
	r := f.createRef(e.name, "site", f.templateNamespace(), "web")
	r.awaitRefusal(v1alpha1.ReasonTemplateNotFound)
	web := e.createTemplate("web", "1")
	r.awaitRevision(web)

	web.patch(`{"spec":{"manifestWorkTemplate":{"workload":{"manifests":[]}}}}`)
	r.awaitRefusal(v1alpha1.ReasonNoManifests)
	web.forceDelete()
	r.awaitRefusal(v1alpha1.ReasonTemplateNotFound)
	e.awaitCount(len(e.messages(isStatusRequest))+3, "audits have run", isStatusRequest)
	must(t, e.runs("web", "1"))

	r.awaitRevision(e.createTemplate("web", "2"))
	e.requireNo("delete", isDelete)
	e.requireRemoved()
}

func TestATemplateInUseOutlivesItsDeletionAndServesARestartedAgent(t *testing.T) {
	f := newFleet(t)
	f.startTemplateBridge()
	e := f.addEdge()
	web := e.createTemplate("web", "1")
	r := e.createRef("site", web)
	r.awaitRevision(web)
	web.awaitProtected()
	web.delete()

	e.removeByHand("web")
	e.connect()
	e.awaitWorkload("web", "1")
	r.delete()
	web.awaitGone()
}

func TestAReferenceCannotReadOutsideTheTemplateNamespaces(t *testing.T) {
	f := newFleet(t)
	f.startTemplateBridge()
	e := f.addEdge()
	secret := e.createTemplateIn(f.source+"-other-team", "secret", "theirs")
	r := e.createRef("site", secret)
	r.awaitRefusal(v1alpha1.ReasonTemplateNotAllowed)
	e.createWork("after", "1").awaitApplied()
	e.requireNo("spec", r.is)
	if finalizers := secret.get().Finalizers; len(finalizers) > 0 {
		t.Errorf("the other team's template has the finalizers %v", finalizers)
	}
}

func TestOfTwoWorksWithOneNameTheDeliveredOneStays(t *testing.T) {
	f := newFleet(t)
	bridge := f.startTemplateBridge()
	e := f.addEdge()
	web := e.createTemplate("web", "1")

	other := e.createTemplate("other", "1")
	workFirst, refFirst := e.createWork("a", "work").awaitApplied(), e.createRef("b", other)
	refFirst.awaitRevision(other)
	lateRef, lateWork := e.createRef("a", web), e.createWork("b", "late", func(copied *workv1.ManifestWork) {
		copied.Finalizers = []string{v1alpha1.WorkFinalizer} // as in YAML that was exported from another cluster
	})
	lateRef.awaitRefusal(v1alpha1.ReasonNameConflict)
	if reason := lateWork.awaitCondition(v1alpha1.ConditionDelivered, metav1.ConditionFalse).Reason; reason != v1alpha1.ReasonNameConflict {
		t.Errorf("the late work is refused for %s", reason)
	}

	// Deleting the refused one must not touch the other, also for a bridge that never saw who came first.
	bridge.restart()
	lateWork.delete().awaitGone()
	e.createWork("after", "1").awaitApplied()
	e.requireNo("message about the refused works", func(m message) bool { return lateRef.is(m) || lateWork.is(m) })
	e.requireRemoved()

	workFirst.delete().awaitGone()
	lateRef.awaitRevision(web)
	e.requireNo("delete of the reference", isDelete, refFirst.is)
}

func TestATemplateThatOCMPlacesIsNotDeliveredTwice(t *testing.T) {
	f := newFleet(t)
	f.startTemplateBridge()
	e := f.addEdge()
	web := e.createTemplate("web", "1")
	placed := e.createWork("web-x7k2p", "1", func(work *workv1.ManifestWork) {
		work.Labels = map[string]string{workv1alpha1.ManifestWorkReplicaSetControllerNameLabelKey: web.namespace + ".web"}
	}).awaitApplied()
	r := e.createRef("site", web)
	r.awaitRefusal(v1alpha1.ReasonTemplatePlaced)

	// OCM counts its copies in the template's status, which also covers one that our cache has yet to see.
	web.patch(`{"status":{"summary":{"total":1,"progressing":0,"available":0,"degraded":0,"Applied":0}}}`, "status")
	web.selectClusters(v1alpha1.SourceLabel)
	web.awaitProblem(v1alpha1.ReasonTemplatePlaced)
	placed.delete().awaitGone()
	e.requireNo("spec", r.is)
	must(t, f.refIn(e.name, "web").absent())

	// Once its placement is gone OCM says so, and leaves the total as it was.
	web.patch(`{"status":{"conditions":[{"type":"PlacementVerified","status":"False","reason":"PlacementDecisionNotFound",
		"message":"","lastTransitionTime":"2026-01-01T00:00:00Z"}]}}`, "status")
	r.awaitRevision(web)
	f.refIn(e.name, "web").awaitRevision(web)
}

func TestAReferenceIsOrphanedOnlyAfterItsTemplatesPolicyIsApplied(t *testing.T) {
	f := newFleet(t)
	f.startTemplateBridge()
	e := f.addEdge()
	web := e.createTemplate("web", "1")
	r := e.createRef("site", web)
	r.awaitRevision(web)

	e.link.Cut()
	web.patch(orphanTemplate)
	r.delete()
	e.link.Restore()
	r.awaitGone()
	must(t, e.runs("web", "1"))
	e.requireRemoved()
}
