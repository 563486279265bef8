package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// shopRole is all that the shop's work needs, so the agents' own rights have to cover the rest.
const shopRole = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: shop}
rules:
  - {apiGroups: ["", apps], resources: [configmaps, services, deployments], verbs: [get, list, watch, create, update, patch, delete]}`

// shopAt has a key, a variable and a resource that no other version has.
func shopAt(version int) workEdit {
	return func(w *workv1.ManifestWork) {
		w.Spec.Workload.Manifests = nil
		for _, manifest := range []string{
			`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"default","name":"shop"},"data":{"vN":"on"}}`,
			`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"default","name":"only-vN"}}`,
			`{"apiVersion":"v1","kind":"Service","metadata":{"namespace":"default","name":"shop"},"spec":{"ports":[{"port":80}]}}`,
			`{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"namespace":"default","name":"shop"},"spec":{"selector":{"matchLabels":{"app":"shop"}},
				"template":{"metadata":{"labels":{"app":"shop"}},"spec":{"containers":[{"name":"shop","image":"shop:1","env":[{"name":"vN","value":"on"}]}]}}}}`,
		} {
			raw := strings.ReplaceAll(manifest, "vN", fmt.Sprint("v", version))
			w.Spec.Workload.Manifests = append(w.Spec.Workload.Manifests, workv1.Manifest{RawExtension: runtime.RawExtension{Raw: []byte(raw)}})
		}
	}
}

// shopObjects returns the edge's AppliedManifestWorks, and then what they own.
func (e *enrolledEdge) shopObjects() []unstructured.Unstructured {
	e.f.t.Helper()
	var list unstructured.UnstructuredList
	must(e.f.t, list.UnmarshalJSON([]byte(runProgram(e.f.t, "", "kubectl", "--kubeconfig", e.cluster.Kubeconfig, "get", "-o", "json",
		"--show-managed-fields", "--field-selector", "metadata.name!=kubernetes", "appliedmanifestworks,configmaps,services,deployments"))))
	return list.Items
}

// shopState has what changes if an object is made again or edited, or if its pods restart.
func (e *enrolledEdge) shopState() map[string]any {
	state := map[string]any{}
	for _, o := range e.shopObjects() {
		state[o.GetKind()+"/"+o.GetName()] = []any{o.GetUID(), o.GetOwnerReferences(), o.Object["spec"], o.Object["data"]}
	}
	return state
}

// awaitShop waits until the edge has one version, and nothing of any other.
func (e *enrolledEdge) awaitShop(version int) {
	e.f.t.Helper()
	v := fmt.Sprint("v", version)
	eventually(e.f.t, "the edge has only "+v, func() error {
		configMaps, err := e.cluster.Kube.CoreV1().ConfigMaps("default").List(e.f.ctx, metav1.ListOptions{})
		deployment, missing := e.cluster.Kube.AppsV1().Deployments("default").Get(e.f.ctx, "shop", metav1.GetOptions{})
		if err = errors.Join(err, missing); err != nil {
			return err
		}
		found, env := configMaps.Items, deployment.Spec.Template.Spec.Containers[0].Env
		return errors.Join(
			expect(len(found) == 2 && found[0].Name == "only-"+v && maps.Equal(found[1].Data, map[string]string{v: "on"}), "it has %v", found),
			expect(len(env) == 1 && env[0].Name == v, "the Deployment has %v", env))
	})
	eventually(e.f.t, "one AppliedManifestWork lists "+v, func() error {
		objects := e.shopObjects()
		listed, _, _ := unstructured.NestedSlice(objects[0].Object, "status", "appliedResources")
		return expect(len(objects) == 5 && len(listed) == 4 && strings.Contains(fmt.Sprint(listed), "only-"+v), "of %d objects it lists %v", len(objects), listed)
	})
}

// switchTo enrolls the edge again, applies its file over the last, and replaces its pods.
func (e *enrolledEdge) switchTo(agent string, flags ...string) {
	e.f.t.Helper()
	requireText(e.f.t, e.f.operate(append([]string{"enroll", e.name, "--pki", e.in.pki, "--work-agent", agent}, flags...)...), "switches it to the "+agent)
	e.kubectl("apply", "--server-side")
	e.startPods()
}

func (e *enrolledEdge) storedWorks() []corev1.Secret {
	secrets, err := e.cluster.Kube.CoreV1().Secrets(edgeNamespace).List(e.f.ctx, metav1.ListOptions{FieldSelector: "metadata.name!=broker,metadata.name!=credentials"})
	must(e.f.t, err)
	return secrets.Items
}

// newReleasedEdge returns a cluster with the first release's settings and YAML, and no pods yet.
func (in *installation) newReleasedEdge() *enrolledEdge {
	in.t.Helper()
	e := in.newEnrolledEdge()
	released := filepath.Join(releasedData, "pki", "clusters", releasedCluster)
	settings := strings.NewReplacer(releasedSource, in.source, "mqtt.example.com:8883", in.brokerAddr).Replace(string(readFile(in.t, released, "settings.json")))
	must(in.t, os.WriteFile(filepath.Join(in.clusterDir(e.name), "settings.json"), []byte(settings), 0o600))
	runProgram(in.t, shopRole, "kubectl", "--kubeconfig", e.cluster.Kubeconfig, "apply", "--server-side", "-f", "-", "-f", filepath.Join(released, "edge.yaml"))
	return e
}

// Without BRIDGE_E2E_WORK_AGENT, the edge starts from a recording of what the stock agent left, and that agent applies nothing.
func TestSwitchingAgentsRecreatesNothingAndEditsPruneWhatTheOtherWrote(t *testing.T) {
	in := install(t, "--host", "localhost")
	in.bridge.startBridge()
	e := in.newReleasedEdge()
	version := 1
	shop := e.createWork("shop", "", shopAt(version))
	if stockAgent != "" {
		in.operate("enroll", e.name, "--pki", in.pki, "--work-role", "shop")
		e.kubectl("apply", "--server-side")
		e.startPods()
		e.awaitShop(version)
		e.recordStockEdge()
	} else {
		e.restoreStockEdge()
	}

	// Only our agent reports Ready, so that shows whose status the hub has.
	takeOver := func(agent string, flags ...string) {
		t.Helper()
		before := e.shopState()
		e.switchTo(agent, flags...)
		shop.await("is applied by the "+agent+" agent", func(w *workv1.ManifestWork) error {
			ours := meta.FindStatusCondition(w.Status.Conditions, v1alpha1.ConditionReady) != nil
			return errors.Join(appliedAt(w.Generation, w.Status), expect(ours == (agent == "bridge"), "it has %v", w.Status.Conditions))
		})
		after := e.shopState()
		must(t, expect(equality.Semantic.DeepEqual(before, after), "the switch to the %s agent changed\n%v\nto\n%v", agent, before, after))
		must(t, expect((e.agentPod == nil) == (agent == "bridge"), "with the %s agent, the pod of bridge-agent is %v", agent, e.agentPod))
		must(t, expect((len(e.storedWorks()) == 1) == (agent == "bridge"), "with the %s agent, %d works are stored", agent, len(e.storedWorks())))
		eventually(t, "the cluster is connected", func() error {
			return expect(in.status(e.name).Clusters[0].Connected == metav1.ConditionTrue, "it is not")
		})
		if agent == "bridge" || stockAgent != "" {
			version++
			shop.update(shopAt(version))
			e.awaitShop(version)
		}
	}
	takeOver("bridge", "--work-role", "shop")
	requireNoRightMissing(t, e.agent)
	takeOver("stock")
	moved := "mqtts://" + strings.Replace(in.brokerAddr, "127.0.0.1", "localhost", 1)
	takeOver("bridge", "--broker", moved)
	in.fail([]string{"enroll", e.name, "--pki", in.pki, "--work-agent", "stock"}, "Moving the broker")

	shop.delete().awaitGone()
	_, err := e.cluster.Kube.AppsV1().Deployments("default").Get(in.ctx, "shop", metav1.GetOptions{})
	must(t, expect(apierrors.IsNotFound(err) && len(e.shopObjects())+len(e.storedWorks()) == 0, "something is left of the work: %v", e.shopObjects()))
	requireNoRightMissing(t, e.agent)
}
