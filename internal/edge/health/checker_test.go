package health

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

const pullFails = `False: image "bad" cannot be pulled`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rig plays the controllers and the kubelet on a real API server.
type rig struct {
	*Checker
	t        *testing.T
	hub      *testbed.Hub
	woken    sync.Map // by follower
	requests atomic.Int32
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func newRig(t *testing.T, hub *testbed.Hub, config *rest.Config) *rig {
	r, log := &rig{t: t, hub: hub}, slog.New(slog.DiscardHandler)
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if !request.URL.Query().Has("watch") {
				r.requests.Add(1)
			}
			return next.RoundTrip(request)
		})
	})
	client, err := kube.NewClient(config, log)
	must(t, err)
	r.Checker = NewChecker(t.Context(), client, func(follower string) { r.woken.Store(follower, true) }, log)
	return r
}

func (r *rig) create(path string, object *unstructured.Unstructured) *unstructured.Unstructured {
	r.t.Helper()
	body, err := object.MarshalJSON()
	must(r.t, err)
	body, err = r.hub.Kube.RESTClient().Post().AbsPath(path).SetHeader("Content-Type", "application/json").Body(body).DoRaw(r.t.Context())
	if err != nil {
		r.t.Fatalf("%v: %s", err, body)
	}
	return parse(r.t, "%s", body)
}

func ownedBy(owner *unstructured.Unstructured) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %q, controller: true}]", owner.GetAPIVersion(), owner.GetKind(), owner.GetName(), owner.GetUID())
}

func (r *rig) addReplicaSet(owner *unstructured.Unstructured, revision string) *unstructured.Unstructured {
	return r.create("/apis/apps/v1/namespaces/edge/replicasets", parse(r.t, `{apiVersion: apps/v1, kind: ReplicaSet,
  metadata: {name: %s-h%s, annotations: {%s: %[2]q}, %[4]s},
  spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: app, image: bad}]}}}}`,
		owner.GetName(), revision, revisionAnnotation, ownedBy(owner)))
}

// addPod returns once the checker has seen the pod wait for that reason.
func (r *rig) addPod(owner *unstructured.Unstructured, labels, reason string) (name string) {
	r.t.Helper()
	name = r.create("/api/v1/namespaces/edge/pods", parse(r.t, `{apiVersion: v1, kind: Pod, metadata: {generateName: p-, labels: {%s}, %s},
  spec: {containers: [{name: app, image: bad}]}}`, labels, ownedBy(owner))).GetName()
	patch := fmt.Sprintf(`{"status":{"containerStatuses":[{"name":"app","image":"bad","state":{"waiting":{"reason":%q}}}]}}`, reason)
	must(r.t, r.hub.Kube.CoreV1().RESTClient().Patch("application/merge-patch+json").
		Namespace("edge").Resource("pods").Name(name).SubResource("status").Body([]byte(patch)).Do(r.t.Context()).Error())
	r.until("the pod is seen", func() bool { p := r.pods.Get("edge", name); return p != nil && p.trouble != nil })
	return name
}

func (r *rig) until(what string, holds func() bool) {
	r.t.Helper()
	must(r.t, testbed.Poll(r.t.Context(), time.Minute, func(context.Context) error {
		if !holds() {
			return errors.New("waiting until " + what)
		}
		return nil
	}))
}

func (r *rig) expect(object *unstructured.Unstructured, want string) {
	r.t.Helper()
	if got := summary(r.Check(object.GetName(), object)); !strings.HasPrefix(got, want) {
		r.t.Fatalf("%s: got %s, want %s", object.GetName(), got, want)
	}
}

// expectOnWake checks only when it is woken, as the agent does.
func (r *rig) expectOnWake(object *unstructured.Unstructured, want string) {
	r.t.Helper()
	r.until(object.GetName()+" is "+want, func() bool {
		_, woken := r.woken.LoadAndDelete(object.GetName())
		return woken && strings.HasPrefix(summary(r.Check(object.GetName(), object)), want)
	})
}

func deployment(t *testing.T, name, revision string) *unstructured.Unstructured {
	return parse(t, `{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: edge, name: %s, uid: %[1]s, annotations: {%s: %q}},
  status: {replicas: 1, updatedReplicas: 1}}`, name, revisionAnnotation, revision)
}

func TestPodWatch(t *testing.T) {
	hub, err := testbed.StartHub(t.Context(), testbed.HubOptions{Real: testbed.Real()})
	must(t, err)
	t.Cleanup(hub.Stop)
	config := hub.Config // the embedded server has no pods
	if hub.Real {
		path, err := hub.ServiceAccountKubeconfig(t.Context(), "edge", "default")
		must(t, err)
		config, err = clientcmd.BuildConfigFromFlags("", path)
		must(t, err)
	}
	t.Run("without access to pods it goes by the object, and stops asking", func(t *testing.T) {
		r := newRig(t, hub, config)
		r.expect(deployment(t, "web", "1"), "Unknown")
		r.until("it gives up", func() bool { r.mu.Lock(); defer r.mu.Unlock(); return time.Until(r.nextTry) > retryInterval })
		r.expect(deployment(t, "web", "1"), "Unknown")
		if r.watching {
			t.Error("it tries again at once")
		}
	})
	if !hub.Real {
		return
	}
	t.Run("a Deployment is blamed for its current pods alone", func(t *testing.T) {
		r := newRig(t, hub, hub.Config)
		if r.expect(parse(t, `{apiVersion: v1, kind: ConfigMap}`), "True"); r.watching {
			t.Fatal("it watches without need")
		}
		first, second := deployment(t, "web", "1"), deployment(t, "web", "2")
		r.expect(first, "Unknown")
		r.expect(deployment(t, "other", "1"), "Unknown")
		r.addPod(r.addReplicaSet(first, "1"), "pod-template-hash: h1", "CrashLoopBackOff")
		r.expectOnWake(first, `False: container "app" keeps crashing`)
		before := r.requests.Load()
		if r.expect(first, "False"); r.requests.Load() != before {
			t.Error("a lasting fault costs requests")
		}
		r.expect(second, "Unknown")
		name := r.addPod(r.addReplicaSet(second, "2"), "pod-template-hash: h2", "ErrImagePull")
		r.expectOnWake(second, pullFails)
		must(t, hub.Kube.CoreV1().RESTClient().Delete().Namespace("edge").Resource("pods").Name(name).Do(t.Context()).Error())
		r.expectOnWake(second, "Unknown")
		if _, woken := r.woken.Load("other"); woken {
			t.Error("a bystander was woken")
		}
		r.Forget("web")
		if r.Forget("other"); len(r.inquiries) > 0 {
			t.Errorf("left behind: %v", r.inquiries)
		}
	})
	t.Run("other workloads", func(t *testing.T) {
		r := newRig(t, hub, hub.Config)
		for _, c := range []struct{ object, harmless, blamed string }{
			{`{apiVersion: apps/v1, kind: StatefulSet, metadata: {namespace: edge, name: s, uid: s}, status: {updateRevision: b}}`, "controller-revision-hash: a", "controller-revision-hash: b"},
			{`{apiVersion: apps/v1, kind: DaemonSet, metadata: {namespace: edge, name: d, uid: d, annotations: {deprecated.daemonset.template.generation: "2"}}}`, `pod-template-generation: "1"`, `pod-template-generation: "2"`},
			{`{apiVersion: batch/v1, kind: Job, metadata: {namespace: edge, name: j, uid: j}}`, "", ""},
		} {
			object := parse(t, "%s", c.object)
			r.expect(object, "Unknown")
			r.addPod(object, c.harmless, "CrashLoopBackOff")
			r.expect(object, "Unknown")
			r.addPod(object, c.blamed, "ImagePullBackOff")
			r.expectOnWake(object, pullFails)
		}
	})
	t.Run("a missing volume is named when its grace ends", func(t *testing.T) {
		r := newRig(t, hub, hub.Config)
		r.create("/api/v1/namespaces/edge/configmaps", parse(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: there}}`))
		object := parse(t, `{apiVersion: v1, kind: Pod, metadata: {namespace: edge, name: p, creationTimestamp: %q}, status: {phase: Pending},
  spec: {volumes: [{configMap: {name: there}}, {secret: {secretName: spare, optional: true}}, {secret: {secretName: db}}]}}`,
			time.Now().Add(2*time.Second-startGrace).Format(time.RFC3339))
		const want = `False: Secret "db", which a pod mounts, does not exist`
		if summary(r.Check("p", object)) != want { // a slow machine may be past the grace already
			r.expectOnWake(object, want)
		}
		r.Forget("p")
	})
}
