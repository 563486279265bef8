package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// stockEdgeData is an AppliedManifestWork and its resources, as OCM's work agent at 00f84c3 left them.
const stockEdgeData = "testdata/stock-edge.json"

var recordStock = flag.Bool("switch.record", false, "write "+stockEdgeData+" in the switching test; needs BRIDGE_E2E_WORK_AGENT")

func (e *enrolledEdge) recordStockEdge() {
	if !*recordStock {
		return
	}
	var objects []map[string]any
	for _, object := range e.shopObjects() {
		objects = append(objects, object.Object)
	}
	data, err := json.MarshalIndent(objects, "", " ")
	must(e.f.t, err)
	must(e.f.t, os.WriteFile(stockEdgeData, append(data, '\n'), 0o600))
}

// restoreStockEdge changes only the recording's UIDs, and the hash of the broker's address.
func (e *enrolledEdge) restoreStockEdge() {
	t, ctx := e.f.t, e.f.ctx
	t.Helper()
	e.f.succeed("prepare-edge", "--kubeconfig", e.cluster.Kubeconfig)
	text := string(readFile(t, stockEdgeData))
	recorded := func() (objects []*unstructured.Unstructured) {
		must(t, json.Unmarshal([]byte(text), &objects))
		return objects
	}
	hash, _, _ := strings.Cut(recorded()[0].GetName(), "-")
	text = strings.ReplaceAll(text, hash, fmt.Sprintf("%x", sha256.Sum256([]byte(e.in.brokerAddr))))

	client := dynamic.NewForConfigOrDie(e.cluster.Config)
	for i := range recorded() {
		object := recorded()[i]
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		objects := client.Resource(resource).Namespace(object.GetNamespace())
		object.SetResourceVersion("")
		created, err := objects.Create(ctx, object, metav1.CreateOptions{})
		must(t, err)
		text = strings.ReplaceAll(text, string(object.GetUID()), string(created.GetUID()))
		created.SetManagedFields(object.GetManagedFields()) // the create gave every field to us
		_, err = objects.Update(ctx, created, metav1.UpdateOptions{})
		must(t, err)
	}
	appliedWorks := client.Resource(kube.AppliedWorks.GroupVersionResource)
	applied, err := appliedWorks.Get(ctx, recorded()[0].GetName(), metav1.GetOptions{})
	must(t, err)
	applied.Object["status"] = recorded()[0].Object["status"]
	_, err = appliedWorks.UpdateStatus(ctx, applied, metav1.UpdateOptions{})
	must(t, err)
}
