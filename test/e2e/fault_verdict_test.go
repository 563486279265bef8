package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/simedge"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A verdict compares the hub, the edges and what the users asked for.
type verdict struct {
	works, removals int
	faults          map[string][]string // by kind
}

const (
	wrongDeletion  = "wrong deletions"
	stuckFinalizer = "stuck finalizers"
	staleStatus    = "stale statuses"
	wrongWorkload  = "missing or outdated workloads"
	leftBehind     = "workloads left behind"
)

func (v *verdict) add(kind, format string, args ...any) {
	v.faults[kind] = append(v.faults[kind], fmt.Sprintf(format, args...))
}

func (v *verdict) String() string {
	var counts, examples strings.Builder
	for _, kind := range []string{wrongDeletion, stuckFinalizer, staleStatus, wrongWorkload, leftBehind} {
		found := v.faults[kind]
		fmt.Fprintf(&counts, ", %d %s", len(found), kind)
		for _, fault := range found[:min(5, len(found))] {
			fmt.Fprintf(&examples, "\n%s: %s", kind, fault)
		}
	}
	return fmt.Sprintf("%d works, %d removals%s%s", v.works, v.removals, &counts, &examples)
}

// A hubObject is the part of a work, a reference or a template that the verdict reads.
type hubObject struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Workload workv1.ManifestsTemplate `json:"workload"`
		Template workv1.ManifestWorkSpec  `json:"manifestWorkTemplate"`
	} `json:"spec"`
	Status workv1.ManifestWorkStatus `json:"status"`
}

func listHubObjects(ctx context.Context, kinds ...dynamic.ResourceInterface) (map[string][]hubObject, error) {
	byNamespace := map[string][]hubObject{}
	for _, kind := range kinds {
		list, err := kind.List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for _, item := range list.Items {
			var object hubObject
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &object); err != nil {
				return nil, err
			}
			byNamespace[object.Namespace] = append(byNamespace[object.Namespace], object)
		}
	}
	return byNamespace, nil
}

func (c *churn) judge(ctx context.Context, edges []*faultyEdge) (*verdict, error) {
	client := c.f.hub.dynamic
	objects, err := listHubObjects(ctx, client.Resource(churnedWorkKind), client.Resource(churnedReferenceKind), c.templates())
	if err != nil {
		return nil, err
	}
	templates := map[string][]workv1.Manifest{}
	for _, template := range objects[c.f.source] {
		templates[template.Name] = template.Spec.Template.Workload.Manifests
	}
	v := &verdict{faults: map[string][]string{}}
	for _, edge := range edges {
		edge.Do(func(agent *simedge.Agent) {
			known := map[string]bool{}
			for _, object := range objects[edge.name] {
				known[string(object.UID)] = true
				v.judgeWork(agent, object, slices.Concat(object.Spec.Workload.Manifests, templates[object.Name])[0])
			}
			for _, resource := range agent.Resources() {
				// Nobody may know of a work whose finalizer was stripped. The agent evicts it in the end.
				if d, _ := c.deletionOf(resource.WorkUID); !known[resource.WorkUID] && !d.orphan && !d.forced {
					v.add(leftBehind, "%s/%s of %s", edge.name, resource.ID.Name, resource.WorkUID)
				}
			}
			for _, incident := range agent.History() {
				v.removals++
				if d, asked := c.deletionOf(incident.WorkUID); !asked || d.orphan || incident.At.Before(d.at) || incident.Cause != simedge.Deleted {
					v.add(wrongDeletion, "%s: %v; the user asked for %+v", edge.name, incident, d)
				}
			}
		})
	}
	return v, nil
}

func (v *verdict) judgeWork(agent *simedge.Agent, object hubObject, manifest workv1.Manifest) {
	id := fmt.Sprintf("%s/%s (%s)", object.Namespace, object.Name, object.UID)
	if object.DeletionTimestamp != nil {
		v.add(stuckFinalizer, "%s since %s", id, object.DeletionTimestamp)
		return
	}
	v.works++
	held, _ := agent.Work(object.Name)
	running, _ := agent.Resource(simedge.ConfigMap(churnNamespace, object.Name))
	want := dataOf(simedge.Resource{Manifest: manifest.Raw})
	if held.UID != object.UID || held.DeletionTimestamp != nil || held.Labels["value"] != object.Labels["value"] || !maps.Equal(dataOf(running), want) {
		v.add(wrongWorkload, "%s should run %v, and the edge holds %q with %v", id, want, held.UID, dataOf(running))
		return
	}
	onHub, _ := wire.StatusHash(object.Status) // both have been JSON
	onEdge, _ := wire.StatusHash(held.Status)
	if onHub != onEdge || appliedAt(held.Generation, object.Status) != nil {
		v.add(staleStatus, "%s has %v on the hub, and %v on the edge", id, object.Status.Conditions, held.Status.Conditions)
	}
}
