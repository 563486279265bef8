package e2e

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

func TestAPagedListDoesNotUndoWhatTheCacheLearnedMeanwhile(t *testing.T) {
	type cached = *workv1.ManifestWork
	f := newFleet(t)
	e := &edge{f: f, name: f.clusterName()}
	f.createCluster(e.name)
	read, _, gone := e.createWork("read", "1"), e.createWork("written", "1"), e.createWork("gone", "1")

	gate := f.startGate()
	config, err := clientcmd.BuildConfigFromFlags("", gate.kubeconfig)
	must(t, err)
	client, err := kube.NewClient(config, slog.New(slog.DiscardHandler))
	must(t, err)
	cache := kube.NewCache(client, kube.Source[cached]{Resource: kube.Works, Namespace: e.name, Decode: kube.JSON[workv1.ManifestWork]})
	cache.OnChange(func(change kube.Change[cached]) {
		if old := change.Old; old != nil && old.Name != gone.name && (change.New == nil || change.New.Generation < old.Generation) {
			t.Errorf("the cache took back generation %d of %s", old.Generation, old.Name)
		}
	})
	firstRun, stop := context.WithCancel(f.ctx)
	var running sync.WaitGroup
	running.Go(func() { cache.Run(firstRun) })
	<-cache.Synced()
	stop()
	running.Wait()
	gone.delete()

	// The next list comes in pages of one object, and waits after the first.
	midway, reachMidway := context.WithCancel(f.ctx)
	release := gate.hold(f, func(r *http.Request) bool {
		query := r.URL.Query()
		if query.Has("limit") {
			query.Set("limit", "1")
			r.URL.RawQuery = query.Encode()
		}
		if query.Has("continue") {
			reachMidway()
		}
		return query.Has("continue")
	})
	go cache.Run(f.ctx)
	eventually(t, "the list is under way", func() error { return expect(midway.Err() != nil, "it is not") })

	read.set("2")
	must(t, cache.Refresh(f.ctx, e.name, "read"))
	write := func(name string, verb kube.Verb, body any) {
		must(t, cache.Apply(f.ctx, e.name, name, func(cached) *kube.Write[cached] { return &kube.Write[cached]{Verb: verb, Body: body} }))
	}
	write("written", kube.Patch, map[string]any{"spec": read.get().Spec})
	write("created", kube.Create, workv1.ManifestWork{
		TypeMeta:   metav1.TypeMeta{APIVersion: kube.Works.APIVersion(), Kind: kube.Works.Kind},
		ObjectMeta: metav1.ObjectMeta{Name: "created"}, Spec: read.get().Spec,
	})
	release()

	// Only the watch that follows the list can bring this one.
	e.createWork("later", "1")
	eventually(t, "the cache has caught up", func() error { return expect(cache.Get(e.name, "later") != nil, "it has not") })
	for name, want := range map[string]int64{"read": 2, "written": 2, "created": 1} {
		if got := cache.Get(e.name, name); got == nil || got.Generation != want {
			t.Errorf("the cache holds %s as %v, want generation %d", name, got, want)
		}
	}
	if cache.Get(e.name, gone.name) != nil {
		t.Error("the cache still holds a work that the list lacked")
	}
}
