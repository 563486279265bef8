package testbed_test

import (
	"maps"
	"os/exec"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

// With BRIDGE_E2E=real this shows that kube-apiserver does the same.
func TestEdgeServesBuiltInKinds(t *testing.T) {
	ctx := t.Context()
	edge := must(testbed.StartHub(ctx, testbed.HubOptions{Real: testbed.Real(), Edge: true}))
	defer edge.Stop()
	check(t, edge.EnsureNamespace(ctx, "app"))
	core := edge.Kube.CoreV1()
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }
	create := metav1.CreateOptions{}

	t.Run("server-side apply tracks owners", func(t *testing.T) {
		apply := func(manager string, data map[string]string) (*corev1.ConfigMap, error) {
			return core.ConfigMaps("app").Apply(ctx, applycorev1.ConfigMap("web", "app").WithData(data), metav1.ApplyOptions{FieldManager: manager})
		}
		must(apply("one", map[string]string{"a": "1", "b": "1"}))
		must(apply("two", map[string]string{"c": "2"}))
		if _, err := apply("two", map[string]string{"a": "2"}); !apierrors.IsConflict(err) {
			t.Errorf("taking another's field: %v", err)
		}
		pruned := must(apply("one", map[string]string{"a": "1"}))
		if !maps.Equal(pruned.Data, map[string]string{"a": "1", "c": "2"}) || len(pruned.ManagedFields) != 2 {
			t.Errorf("after dropping a field: %v", pruned)
		}
		if again := must(apply("one", map[string]string{"a": "1"})); again.ResourceVersion != pruned.ResourceVersion {
			t.Errorf("applying the same again wrote %v", again)
		}
	})
	t.Run("Secrets are selected by type", func(t *testing.T) {
		secrets, ours := core.Secrets("app"), metav1.ListOptions{FieldSelector: "type=ours"}
		plain := must(secrets.Create(ctx, &corev1.Secret{ObjectMeta: named("plain"), StringData: map[string]string{"k": "v"}}, create))
		if plain.Type != corev1.SecretTypeOpaque || string(plain.Data["k"]) != "v" {
			t.Errorf("without defaults: %v", plain)
		}
		must(secrets.Create(ctx, &corev1.Secret{ObjectMeta: named("typed"), Type: "ours"}, create))
		list := must(secrets.List(ctx, ours))
		if len(list.Items) != 1 || list.Items[0].Name != "typed" {
			t.Errorf("listed %v", list.Items)
		}
		ours.ResourceVersion = list.ResourceVersion
		changes := must(secrets.Watch(ctx, ours))
		defer changes.Stop()
		check(t, secrets.Delete(ctx, "plain", metav1.DeleteOptions{}))
		must(secrets.Patch(ctx, "typed", types.JSONPatchType, []byte(`[{"op":"add","path":"/data","value":{"k":"dg=="}}]`), metav1.PatchOptions{}))
		if event := <-changes.ResultChan(); event.Type != watch.Modified {
			t.Errorf("watched %v", event)
		}
	})
	t.Run("refuses what a cluster does", func(t *testing.T) {
		if _, err := core.ConfigMaps("missing").Create(ctx, &corev1.ConfigMap{ObjectMeta: named("a")}, create); !apierrors.IsNotFound(err) {
			t.Errorf("without its namespace: %v", err)
		}
		large := &corev1.Secret{ObjectMeta: named("large"), Data: map[string][]byte{"k": make([]byte, corev1.MaxSecretSize+1)}}
		if _, err := core.Secrets("app").Create(ctx, large, create); !apierrors.IsInvalid(err) {
			t.Errorf("too large: %v", err)
		}
		frozen := must(core.ConfigMaps("app").Create(ctx, &corev1.ConfigMap{ObjectMeta: named("frozen"), Immutable: new(true)}, create))
		frozen.Data = map[string]string{"k": "v"}
		if _, err := core.ConfigMaps("app").Update(ctx, frozen, metav1.UpdateOptions{}); !apierrors.IsInvalid(err) {
			t.Errorf("immutable: %v", err)
		}
	})
	t.Run("keeps ControllerRevisions", func(t *testing.T) {
		revisions, data := edge.Kube.AppsV1().ControllerRevisions("app"), `{"a":[1]}`
		must(revisions.Create(ctx, &appsv1.ControllerRevision{ObjectMeta: named("r"), Data: runtime.RawExtension{Raw: []byte(data)}}, create))
		got := must(revisions.Patch(ctx, "r", types.MergePatchType, []byte(`{"revision":2}`), metav1.PatchOptions{}))
		if string(got.Data.Raw) != data || got.Revision != 2 {
			t.Errorf("got %v", got)
		}
	})
	t.Run("kubectl works", func(t *testing.T) {
		if _, err := exec.LookPath("kubectl"); err != nil {
			t.Skip("needs kubectl")
		}
		kubectl := func(value string, args ...string) string {
			command := exec.CommandContext(ctx, "kubectl", append(args, "--kubeconfig", edge.Kubeconfig, "--cache-dir", t.TempDir(), "-n", "app")...)
			command.Stdin = strings.NewReader("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: cli}\ndata: {k: " + value + "}")
			out, err := command.CombinedOutput()
			if err != nil {
				t.Fatalf("kubectl %v: %v\n%s", args, err, out)
			}
			return string(out)
		}
		kubectl("first", "apply", "-f", "-")
		kubectl("second", "apply", "-f", "-")
		if got := kubectl("", "get", "cm", "cli", "-o", "jsonpath={.data.k}"); got != "second" {
			t.Errorf("got %q", got)
		}
	})
	t.Run("a namespace takes its objects along", func(t *testing.T) {
		if edge.Real {
			t.Skip("that is a controller's job")
		}
		must(core.ConfigMaps("app").Create(ctx, &corev1.ConfigMap{ObjectMeta: named("last")}, create))
		check(t, core.Namespaces().Delete(ctx, "app", metav1.DeleteOptions{}))
		if left := must(core.ConfigMaps("").List(ctx, metav1.ListOptions{})).Items; len(left) > 0 {
			t.Errorf("left %v", left)
		}
	})
}
