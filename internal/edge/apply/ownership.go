package apply

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

func isWork(reference metav1.OwnerReference) bool {
	return reference.Kind == kube.AppliedWorks.Kind && reference.APIVersion == kube.AppliedWorks.APIVersion()
}

// setOwners gives wanted the works that own the resource now, since leaving one out of an apply could remove it, and m's if that should.
func (a *Applier) setOwners(wanted *unstructured.Unstructured, r *resource, m *Manifest, owner Owner) {
	works := slices.DeleteFunc(slices.Clone(r.meta().OwnerReferences), func(o metav1.OwnerReference) bool { return !isWork(o) || owner.is(o) })
	if a.owns(m, r.ref) {
		works = append(works, owner.reference())
	}
	slices.SortFunc(works, func(a, b metav1.OwnerReference) int { return cmp.Compare(a.UID, b.UID) })
	// An exported manifest names the works of the cluster that it came from, for which this one would collect it as garbage.
	owners := append(slices.DeleteFunc(wanted.GetOwnerReferences(), isWork), works...)
	if len(owners) == 0 {
		owners = nil
	}
	wanted.SetOwnerReferences(owners)
}

func (a *Applier) adopt(ctx context.Context, r *resource, owner Owner) error {
	owners := r.meta().OwnerReferences
	if slices.ContainsFunc(owners, func(o metav1.OwnerReference) bool { return o.UID == owner.reference().UID }) {
		return nil
	}
	return a.replaceOwners(ctx, r, append(slices.DeleteFunc(slices.Clone(owners), owner.is), owner.reference()))
}

func (a *Applier) disown(ctx context.Context, r *resource, owner Owner) error {
	owners := r.meta().OwnerReferences
	if !slices.ContainsFunc(owners, owner.is) {
		return nil
	}
	return a.replaceOwners(ctx, r, slices.DeleteFunc(slices.Clone(owners), owner.is))
}

func (a *Applier) replaceOwners(ctx context.Context, r *resource, owners []metav1.OwnerReference) error {
	return a.mergePatch(ctx, r, map[string]any{"metadata": map[string]any{"resourceVersion": r.meta().ResourceVersion, "ownerReferences": owners}})
}
