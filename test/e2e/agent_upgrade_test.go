package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// These tests have no kubelet and no controllers, so they play them: an image is only a name, and is good if the test starts its pod.

func (e *enrolledEdge) deployment(name string) *appsv1.Deployment {
	e.f.t.Helper()
	deployment, err := e.cluster.Kube.AppsV1().Deployments(edgeNamespace).Get(e.f.ctx, name, metav1.GetOptions{})
	must(e.f.t, err)
	return deployment
}

func (e *enrolledEdge) awaitImage(image string) {
	e.f.t.Helper()
	eventually(e.f.t, "the edge's Deployment has "+image, func() error {
		got := e.deployment("work-agent").Spec.Template.Spec.InitContainers[0].Image
		return expect(got == image, "it has %s", got)
	})
}

// markAvailable says that the Deployments have their pods.
func (e *enrolledEdge) markAvailable() {
	e.f.t.Helper()
	deployments := e.cluster.Kube.AppsV1().Deployments(edgeNamespace)
	list, err := deployments.List(e.f.ctx, metav1.ListOptions{})
	must(e.f.t, err)
	for _, d := range list.Items {
		_, err := deployments.Patch(e.f.ctx, d.Name, types.MergePatchType, fmt.Appendf(nil,
			`{"status":{"observedGeneration":%d,"replicas":%d,"updatedReplicas":%[2]d,"readyReplicas":%[2]d,"availableReplicas":%[2]d,"conditions":[
			{"type":"Available","status":"True"},{"type":"Progressing","status":"True","reason":"NewReplicaSetAvailable"}]}}`,
			d.Generation, *d.Spec.Replicas), metav1.PatchOptions{}, "status")
		must(e.f.t, err)
	}
}

// An upgradeJob is a Job on an edge, and the process of its pod.
type upgradeJob struct {
	*testbed.Process
	e   *enrolledEdge
	job *batchv1.Job
}

// awaitUpgradeJob waits until the Job for image is the only one on the edge.
func (e *enrolledEdge) awaitUpgradeJob(image string) *upgradeJob {
	t, jobs := e.f.t, e.cluster.Kube.BatchV1().Jobs(edgeNamespace)
	t.Helper()
	if e.simulator != nil { // it has no API server to apply to
		held, err := e.f.hub.works(e.name).Get(e.f.ctx, "ocm-bridge-upgrade", metav1.GetOptions{})
		must(t, err)
		var job batchv1.Job
		must(t, json.Unmarshal(held.Spec.Workload.Manifests[0].Raw, &job))
		must(t, jobs.DeleteCollection(e.f.ctx, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}, metav1.ListOptions{}))
		_, err = jobs.Create(e.f.ctx, &job, metav1.CreateOptions{})
		must(t, err)
	}
	u := &upgradeJob{e: e}
	eventually(t, "the edge has the Job for "+image, func() error {
		list, err := jobs.List(e.f.ctx, metav1.ListOptions{})
		must(t, err)
		for _, job := range list.Items {
			if job.Spec.Template.Spec.Containers[0].Image == image {
				u.job = &job
			} else if job.DeletionTimestamp == nil && e.stockAgent == nil {
				return expect(false, "the Job %s is still there", job.Name)
			}
		}
		return expect(u.job != nil, "it has not")
	})
	return u
}

func (u *upgradeJob) run(flags ...string) *upgradeJob {
	u.e.f.t.Helper()
	p := u.e.f.podOf(u.e.cluster, edgeNamespace, u.job.Name, u.job.Spec.Template.Spec, u.e.in.brokerAddr)
	u.Process = p.start(bridgeBinary, append(p.args(p.spec.Containers[0]), flags...)...)
	return u
}

// finish waits for the pod's end, and gives the Job its status.
func (u *upgradeJob) finish(succeeds bool) {
	t := u.e.f.t
	t.Helper()
	must(t, expect((u.Wait() == nil) == succeeds, "the Job's pod logged:\n%s", u.Log()))
	status := `"failed":1,"conditions":[{"type":"FailureTarget","status":"True"},{"type":"Failed","status":"True"}]`
	now := time.Now().UTC().Format(time.RFC3339)
	if succeeds {
		status = `"succeeded":1,"completionTime":"` + now + `","conditions":[{"type":"SuccessCriteriaMet","status":"True"},{"type":"Complete","status":"True"}]`
	}
	_, err := u.e.cluster.Kube.BatchV1().Jobs(edgeNamespace).Patch(u.e.f.ctx, u.job.Name, types.MergePatchType,
		fmt.Appendf(nil, `{"status":{"startTime":%q,%s}}`, now, status), metav1.PatchOptions{}, "status")
	must(t, err)
}

func TestAFleetIsUpgradedFromTheHubAndABadImageLeavesTheOldAgent(t *testing.T) {
	in := install(t)
	in.bridge.startBridge()
	e := in.addEnrolledEdge("--work-role", "view")
	later := in.enrollBox()
	later.switchOn().awaitOnline()
	runProgram(t, "", "kubectl", "--kubeconfig", e.cluster.Kubeconfig, "-n", edgeNamespace, "set", "env", "deploy/work-agent", "SITE=kept")
	e.markAvailable()
	before, template := e.deployment("work-agent").Spec, in.templateNamespace()+"/ocm-bridge-agent"
	upgrade := func(image string) *upgradeJob {
		t.Helper()
		in.operate("upgrade", "--selector", v1alpha1.SourceLabel+"="+in.source, "--template-namespace", in.templateNamespace(), "--image", image)
		return e.awaitUpgradeJob(image)
	}
	requireStopped := func(cause string) {
		t.Helper()
		in.awaitStatus([]string{e.name}, cause)
		in.awaitStatus(nil, "Stopped")
		must(t, expect(equality.Semantic.DeepEqual(e.deployment("work-agent").Spec, before), "the edge does not have its old agent"))
		in.refIn(later.name, "ocm-bridge-agent").awaitRefusal(v1alpha1.ReasonWaitingForTurn)
	}

	upgrade("deaf:2").run("--broker=mqtts://"+testbed.FreeAddr(), "--timeout=1s").finish(false)
	requireStopped("deaf:2 cannot connect to the broker, so nothing was changed")

	// Its pod is killed after the swap, and the next one must still know the way back.
	job := upgrade("crashing:2").run()
	e.awaitImage("crashing:2")
	job.Kill()
	job.run("--timeout=10s")
	e.awaitImage("registry.example/ocm-bridge:1")
	e.markAvailable()
	job.finish(false)
	requireStopped("crashing:2 did not become ready, so the old agent was put back")

	in.operate("revoke", later.name, "--yes") // it applies no works
	job = upgrade("good:2").run()
	e.awaitImage("good:2")
	e.startPods()
	e.markAvailable()
	job.finish(true)
	in.operate("rollout", "status", template)
	requireText(t, strings.Join(e.workPod.env(e.workPod.spec.Containers[0]), " "), "SITE=kept")
	// These are what a rollout goes by if the edge has OCM's agent.
	conditions := in.refIn(e.name, "ocm-bridge-agent").get().Status.Conditions
	must(t, expect(meta.IsStatusConditionFalse(conditions, "Progressing") && meta.IsStatusConditionFalse(conditions, "Degraded"), "its conditions are %v", conditions))
}

func TestAnEdgeOfTheFirstReleaseGetsOurAgentAndRenewalFromTheHub(t *testing.T) {
	in := install(t)
	in.bridge.startBridge()
	e := in.newEnrolledEdge("--work-agent", "stock")
	// The release's own file, with this fleet's name and credentials, and the default role.
	adapt := strings.NewReplacer(releasedCluster, e.name, `name: "edit"`, "name: cluster-admin")
	released := strings.Split(adapt.Replace(readText(t, filepath.Join(releasedData, "pki/clusters", releasedCluster, "edge.yaml"))), "\n---\n")
	current := strings.Split(readText(t, filepath.Join(in.clusterDir(e.name), "edge.yaml")), "\n---\n")
	released[1] = strings.Replace(current[1], "  join.crt:", "  unused:", 1)
	runProgram(t, strings.Join(released, "\n---\n"), "kubectl", "--kubeconfig", e.cluster.Kubeconfig, "apply", "--server-side", "-f", "-")
	e.startPods()
	e.markAvailable()
	e.deliver("web")
	before := e.deployment("work-agent").Spec
	must(t, expect(in.status(e.name).Clusters[0].Expires.IsZero(), "it renews already"))

	in.operate("upgrade", e.name, "--image", "crashing:2", "--work-agent", "bridge", "--timeout", "10s")
	job := e.awaitUpgradeJob("crashing:2").run()
	e.awaitImage("crashing:2")
	e.awaitImage(before.Template.Spec.InitContainers[0].Image)
	eventually(t, "the reporter is back", func() error { return expect(*e.deployment("bridge-agent").Spec.Replicas == 1, "it is not") })
	e.markAvailable()
	job.finish(false)
	must(t, expect(equality.Semantic.DeepEqual(e.deployment("work-agent").Spec, before), "the edge does not have its old agent"))
	if e.stockAgent != nil {
		(&work{edge: e.edge, name: "ocm-bridge-upgrade"}).awaitCondition("Degraded", metav1.ConditionTrue)
	}

	in.operate("upgrade", e.name, "--image", "good:2", "--work-agent", "bridge")
	job = e.awaitUpgradeJob("good:2").run()
	e.awaitImage("good:2")
	e.startPods()
	e.markAvailable()
	job.finish(true)
	e.deliver("after")
	eventually(t, "the edge runs our agent, and renews", func() error {
		c := in.status(e.name).Clusters[0]
		return expect(c.AppliesWorks && !c.Expires.IsZero() && c.Ready == 3 && e.agentPod == nil, "it is %+v", c)
	})
	requireNoRightMissing(t, e.agent)
}

func TestUpgradeRefusesWhatItCannotDo(t *testing.T) {
	f := newFleet(t)
	for want, args := range map[string][]string{
		"give --image":           {"--all"},
		"name the clusters":      {"--image=x"},
		"or give either":         {"edge1", "--all", "--image=x"},
		"--selector:":            {"-l", "a b", "--image=x"},
		"--max-concurrency is":   {"--all", "--image=x", "--max-concurrency=0"},
		"--canary has no effect": {"edge1", "--image=x", "--canary=a"},
		"use ocm-bridge enroll":  {"edge1", "--image=x", "--work-agent=stock"},
		"there is no cluster":    {f.clusterName(), "--image=x"},
	} {
		f.fail(append([]string{"upgrade"}, args...), want)
	}
	requireText(t, f.succeed("upgrade", "--all", "--canary", "first", "--image", "x", "--dry-run"), "groupName: first", "maxConcurrency: 10%")
}
