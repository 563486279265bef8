package e2e

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/simedge"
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
	Status struct {
		workv1.ManifestWorkStatus `json:",inline"`

		TemplateGeneration int64 `json:"templateGeneration"`
	} `json:"status"`
}

// A wanted is a work or a reference, with the data that its workload should have.
type wanted struct {
	hubObject
	template *hubObject // nil for a work
	want     map[string]string
}

func (w wanted) String() string { return fmt.Sprintf("%s/%s (%s)", w.Namespace, w.Name, w.UID) }

// saysApplied reports whether the hub shows the latest spec as applied. A reference's conditions count versions on the wire.
func (w wanted) saysApplied() bool {
	if w.template == nil {
		return appliedAt(w.Generation, w.Status.ManifestWorkStatus) == nil
	}
	applied := meta.FindStatusCondition(w.Status.Conditions, workv1.WorkApplied)
	return applied != nil && w.Status.TemplateGeneration == w.template.Generation && appliedAt(applied.ObservedGeneration, w.Status.ManifestWorkStatus) == nil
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
	templates := map[string]*hubObject{}
	for _, template := range objects[c.f.source] {
		templates[template.Name] = &template
	}
	v := &verdict{faults: map[string][]string{}}
	for _, edge := range edges {
		var all []wanted
		for _, object := range objects[edge.name] {
			manifests, template := object.Spec.Workload.Manifests, templates[object.Name]
			if template != nil {
				manifests = template.Spec.Template.Workload.Manifests
			}
			all = append(all, wanted{object, template, dataOf(simedge.Resource{Manifest: manifests[0].Raw})})
		}
		edge.judge(v, c, all)
	}
	return v, nil
}

// isLive counts an object, as a fault if it is still being deleted.
func (v *verdict) isLive(object wanted) bool {
	if object.DeletionTimestamp != nil {
		v.add(stuckFinalizer, "%v since %s", object, object.DeletionTimestamp)
		return false
	}
	v.works++
	return true
}
