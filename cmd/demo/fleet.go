package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// States of a cluster and of a work.
const (
	pending   = "pending"
	online    = "online"
	offline   = "offline"
	waiting   = "waiting"
	applied   = "applied"
	available = "available"
	deleting  = "deleting"
	failed    = "failed"
)

// A fleet sets what the hub says beside what the edges really hold.
type fleet []cluster

type cluster struct {
	name, env, state string
	works            []work
}

type work struct {
	name     string
	template bool
	revision int64
	state    string
	onEdge   string
}

func (w *world) look(ctx context.Context) (fleet, error) {
	clusters, clustersErr := w.list(ctx, kube.Clusters)
	works, worksErr := w.list(ctx, kube.Works)
	references, referencesErr := w.list(ctx, kube.References)
	if err := errors.Join(clustersErr, worksErr, referencesErr); err != nil {
		return nil, err
	}
	var f fleet
	for _, object := range clusters {
		c := cluster{name: object.Name, env: object.Labels["env"], state: clusterState(object)}
		var held map[string][]string
		if edge := w.edges[c.name]; edge != nil {
			var err error
			if held, err = edge.held(ctx); err != nil {
				return nil, err
			}
		}
		for _, object := range slices.Concat(works, references) {
			if object.Namespace == c.name {
				c.works = append(c.works, describeWork(object, held[object.Name]))
				delete(held, object.Name)
			}
		}
		for _, resources := range held {
			c.works = append(c.works, work{name: "-", state: "gone", onEdge: strings.Join(resources, ", ")})
		}
		slices.SortFunc(c.works, func(a, b work) int { return strings.Compare(a.name+" "+a.onEdge, b.name+" "+b.onEdge) })
		f = append(f, c)
	}
	return f, nil
}

func clusterState(object hubObject) string {
	switch {
	case !object.Spec.HubAcceptsClient:
		return pending
	case meta.IsStatusConditionTrue(object.Status.Conditions, v1alpha1.ConditionConnected):
		return online
	}
	return offline
}

func describeWork(object hubObject, held []string) work {
	w := work{name: object.Name, revision: object.Generation, state: waiting, onEdge: strings.Join(held, ", ")}
	if w.template = object.Kind == kube.References.Kind; w.template {
		w.revision = object.Status.TemplateGeneration
	}
	// A reference's conditions count versions on the wire, and its revision is the one that they describe.
	current := func(condition string) bool {
		c := meta.FindStatusCondition(object.Status.Conditions, condition)
		return c != nil && c.Status == metav1.ConditionTrue && (w.template || c.ObservedGeneration == object.Generation)
	}
	switch refusal := meta.FindStatusCondition(object.Status.Conditions, v1alpha1.ConditionDelivered); {
	case object.DeletionTimestamp != nil:
		w.state = deleting
	case refusal != nil:
		w.state = refusal.Reason
	case meta.IsStatusConditionFalse(object.Status.Conditions, workv1.WorkApplied):
		w.state = failed
	case current(workv1.WorkApplied) && current(workv1.WorkAvailable):
		w.state = available
	case current(workv1.WorkApplied):
		w.state = applied
	}
	return w
}
