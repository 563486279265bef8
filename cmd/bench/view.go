package main

import (
	"context"
	"maps"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// A view follows one kind on the hub. The bridge and the floor are both timed
// by what a view sees, so both pay for the same watch.
type view struct {
	mu      sync.Mutex
	objects map[key]*object
	goals   map[*goal]func(*object) bool
	stored  storedBytes
}

// storedBytes adds up the size of each version of an object that the hub stored.
type storedBytes struct {
	specs uint64 // versions made by a create or a spec edit
	all   uint64
}

func (r *rig) observe(ctx context.Context, resource kube.Resource) *view {
	v := &view{objects: map[key]*object{}, goals: map[*goal]func(*object) bool{}}
	go func() {
		// A hub ends watches that fall behind. A lasting fault shows as a stalled goal.
		for version := "0"; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			version = v.follow(ctx, r.api, resource, version)
		}
	}()
	return v
}

// follow reads one watch to its end, and returns where the next should start.
func (v *view) follow(ctx context.Context, api *apiClient, resource kube.Resource, version string) string {
	stream, err := api.request(http.MethodGet, resource, "").Param("watch", "true").Param("resourceVersion", version).Stream(ctx)
	if err != nil {
		return version
	}
	defer stream.Close()
	decoder := jsontext.NewDecoder(stream)
	for {
		var event struct {
			Type   watch.EventType `json:"type"`
			Object *object         `json:"object"`
		}
		start := decoder.InputOffset()
		err := json.UnmarshalDecode(decoder, &event)
		if event.Type == watch.Error {
			return "0" // too old: start from the current state
		} else if err != nil {
			return version
		}
		version, event.Object.gone = event.Object.Metadata.ResourceVersion, event.Type == watch.Deleted
		v.record(event.Object, uint64(decoder.InputOffset()-start))
	}
}

func (v *view) record(o *object, size uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	old := v.objects[o.key()]
	if old != nil && old.Metadata.ResourceVersion == o.Metadata.ResourceVersion {
		return
	}
	v.stored.all += size
	if old == nil || old.Metadata.Generation != o.Metadata.Generation {
		v.stored.specs += size
	}
	v.objects[o.key()] = o
	maps.DeleteFunc(v.goals, func(g *goal, test func(*object) bool) bool { return g.set(o.key(), test(o)) })
}

// expect returns the goal that n objects pass test.
func (v *view) expect(n int, test func(*object) bool) *goal {
	v.mu.Lock()
	defer v.mu.Unlock()
	g := newGoal(n)
	v.goals[g] = test
	for k, o := range v.objects {
		g.set(k, test(o))
	}
	return g
}

// expectOne returns the goal that the object k passes test.
func (v *view) expectOne(k key, test func(*object) bool) *goal {
	return v.expect(1, func(o *object) bool { return o.key() == k && test(o) })
}

func (v *view) bytes() storedBytes {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.stored
}

// countFailures returns a function that says how many objects have failed test at any time from now on.
func (v *view) countFailures(test func(*object) bool) func() int {
	failed := map[key]bool{} // guarded by v.mu, under which tests run
	return v.expect(math.MaxInt, func(o *object) bool {
		failed[o.key()] = failed[o.key()] || !test(o)
		return failed[o.key()]
	}).progress
}
