package apply

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/live"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/store"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// A Removal is how far the release of a resource has come.
type Removal int

// The states of a removal.
const (
	// Released means that the work no longer owns the resource, which may or may not exist.
	Released Removal = iota
	// Unconfirmed means that the hub has yet to say that no other work is on its way for it.
	Unconfirmed
	// Needed means that deleting it would take something from a live work.
	Needed
	// Deleting means that the cluster is removing it.
	Deleting
)

// A Leftover is a resource that its work no longer has a manifest for.
type Leftover struct {
	Ref     live.Ref
	Object  *live.Object
	Removal Removal
	Why     string // it is not Released yet
}

// LocateLeftover finds a resource and follows it for a work. found is false if the cluster no longer has its kind.
func (a *Applier) LocateLeftover(ctx context.Context, work string, r store.Resource) (ref live.Ref, found bool, err error) {
	if r.Version == "" {
		return ref, false, nil // it could never be applied
	}
	kind, err := a.cluster.KindInAnyVersion(ctx, schema.GroupVersion{Group: r.Group, Version: r.Version}, r.Kind)
	if errors.Is(err, live.ErrNoKind) {
		return ref, false, nil
	} else if err != nil {
		return ref, false, err
	}
	ref = kind.At(r.Namespace, r.Name)
	a.cluster.Follow(work, ref)
	return ref, true, nil
}

// Release takes the next step towards spec's work no longer owning a resource. It deletes it only if confirmed.
func (a *Applier) Release(ctx context.Context, spec *Spec, ref live.Ref, owner Owner, confirmed bool) (Leftover, error) {
	left := Leftover{Ref: ref}
	var err error
	left.Object, err = a.change(ctx, ref, func(r *resource) (err error) {
		left.Removal, left.Why, err = a.release(ctx, r, spec, owner, confirmed)
		if err == nil && left.Removal == Released && len(a.claims.on(ref)) == 0 {
			a.resources.Delete(ref.ID())
		}
		return err
	})
	return left, err
}

func (a *Applier) release(ctx context.Context, r *resource, spec *Spec, owner Owner, confirmed bool) (Removal, string, error) {
	owners := r.meta().OwnerReferences
	var successor *Manifest
	for _, m := range a.claims.on(r.ref) {
		if m.spec.Work == spec.Work {
			return Released, "", nil // it has a manifest after all, which names it in other words
		} else if m.Settings(r.ref).Strategy != workv1.UpdateStrategyTypeReadOnly && (m.Readable() || a.authorize(ctx, m, r.ref) == nil) {
			successor = m
		}
	}
	switch {
	case !slices.ContainsFunc(owners, owner.is):
		return Released, "", nil
	case r.terminating():
		return Deleting, fmt.Sprintf("waits for its finalizers %v", r.meta().Finalizers), nil
	case a.Protects(r.ref), spec.orphans(r.ref), slices.ContainsFunc(owners, func(o metav1.OwnerReference) bool { return !owner.is(o) }),
		successor != nil && !a.owns(successor, r.ref), spec.readsOnly(r.ref):
		return Released, "", a.disown(ctx, r, owner)
	case successor != nil:
		return Needed, "moves to work " + successor.spec.Work + ", which has not applied it yet", nil
	}
	if dependent := a.dependent(r); dependent != nil {
		return Needed, fmt.Sprintf("is kept, because %s %s of work %s would go with it", dependent.Kind, dependent.Name, dependent.spec.Work), nil
	} else if !confirmed {
		return Unconfirmed, "waits for the hub to confirm that no other work takes it over", nil
	}
	err := a.write(ctx, r, kube.Request{Method: http.MethodDelete, Body: metav1.DeleteOptions{
		PropagationPolicy: new(metav1.DeletePropagationBackground),
		Preconditions:     &metav1.Preconditions{UID: &r.meta().UID, ResourceVersion: &r.meta().ResourceVersion},
	}})
	if apierrors.IsNotFound(err) {
		return Released, "", nil
	} else if err == nil {
		a.log.Info("deleted a resource", "work", spec.Work, "resource", r.ref.String())
	}
	return Deleting, "is being deleted", err
}

// readsOnly covers a work that is deleted before its change to ReadOnly was applied.
func (s *Spec) readsOnly(ref live.Ref) bool {
	return !s.Completes && (&Manifest{spec: s}).Settings(ref).Strategy == workv1.UpdateStrategyTypeReadOnly
}

// dependent returns a manifest of a live work whose resource the cluster would delete together with r, or nil.
func (a *Applier) dependent(r *resource) *Manifest {
	var inside func(*Manifest) bool
	switch r.ref.Kind.String() {
	case "namespaces":
		inside = func(m *Manifest) bool { return m.Namespace == r.ref.Name }
	case "customresourcedefinitions.apiextensions.k8s.io":
		definition := r.current.Content().Object
		group, _, _ := unstructured.NestedString(definition, "spec", "group")
		kind, _, _ := unstructured.NestedString(definition, "spec", "names", "kind")
		inside = func(m *Manifest) bool { return m.Group == group && m.Kind == kind }
	default:
		return nil
	}
	return a.claims.first(func(m *Manifest) bool {
		known := m.settings.Load()
		return inside(m) && (known == nil || known.Strategy != workv1.UpdateStrategyTypeReadOnly || m.spec.Completes)
	})
}
