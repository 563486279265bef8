package apply

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/store"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

type appliedWork = workv1.AppliedManifestWork

// An Owner is the AppliedManifestWorks of one work. There is one, unless OCM's
// agent has known the broker under several addresses. The first is the one in use.
type Owner []*appliedWork

// is goes by name, so that it also finds the reference to an AppliedManifestWork that was deleted and made again.
func (o Owner) is(reference metav1.OwnerReference) bool {
	return isWork(reference) && slices.ContainsFunc(o, func(a *appliedWork) bool { return a.Name == reference.Name })
}

func (o Owner) reference() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: kube.AppliedWorks.APIVersion(), Kind: kube.AppliedWorks.Kind, Name: o[0].Name, UID: o[0].UID}
}

// Resources returns what the AppliedManifestWorks list, which is all that is known of what OCM's agent applied.
func (o Owner) Resources() (resources []store.Resource) {
	for _, applied := range o {
		for _, r := range applied.Status.AppliedResources {
			resources = append(resources, store.Resource{Group: r.Group, Version: r.Version, Kind: r.Resource, Namespace: r.Namespace, Name: r.Name})
		}
	}
	return resources
}

// Owners keeps the AppliedManifestWorks as OCM's agent does, so that either agent can take over from the other.
type Owners struct {
	Cache *kube.Cache[*appliedWork]

	agentID, hubHash string

	mu    sync.Mutex
	names map[string][]string // by work
}

// NewOwners takes those of agentID and those of the broker's address, as HOST:PORT. The caller runs the cache.
func NewOwners(client *kube.Client, agentID, brokerHost string, wake func(work string)) *Owners {
	o := &Owners{agentID: agentID, hubHash: fmt.Sprintf("%x", sha256.Sum256([]byte(brokerHost))), names: map[string][]string{}}
	o.Cache = kube.NewCache(client, kube.Source[*appliedWork]{Resource: kube.AppliedWorks, Decode: func(data []byte) (*appliedWork, error) {
		applied, err := kube.JSON[appliedWork](data)
		applied.ManagedFields = nil
		return applied, err
	}})
	o.Cache.OnChange(func(change kube.Change[*appliedWork]) {
		applied := change.Object()
		if applied.Spec.AgentID != o.agentID && applied.Spec.HubHash != o.hubHash {
			return
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		work := applied.Spec.ManifestWorkName
		names := slices.DeleteFunc(slices.Clone(o.names[work]), func(name string) bool { return name == applied.Name })
		if change.New != nil {
			names = append(names, applied.Name)
		} else {
			wake(work)
		}
		if o.names[work] = names; len(names) == 0 {
			delete(o.names, work)
		}
	})
	return o
}

// Of returns the owner of a work, which is empty if it has none yet.
func (o *Owners) Of(work string) (owner Owner) {
	o.mu.Lock()
	names := o.names[work]
	o.mu.Unlock()
	for _, name := range names {
		if applied := o.Cache.Get("", name); applied != nil {
			owner = append(owner, applied)
		}
	}
	slices.SortFunc(owner, func(a, b *appliedWork) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return owner
}

// Ensure returns the owner of a work, after creating it or setting its labels if need be.
func (o *Owners) Ensure(ctx context.Context, work string, labels map[string]string) (Owner, error) {
	name := o.hubHash + "-" + work
	if owner := o.Of(work); len(owner) > 0 {
		name = owner[0].Name
	}
	err := o.Cache.Apply(ctx, "", name, func(held *appliedWork) *kube.Write[*appliedWork] {
		if held == nil {
			return &kube.Write[*appliedWork]{Verb: kube.Create, Body: appliedWork{
				TypeMeta:   metav1.TypeMeta{APIVersion: kube.AppliedWorks.APIVersion(), Kind: kube.AppliedWorks.Kind},
				ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels, Finalizers: []string{workv1.AppliedManifestWorkFinalizer}},
				Spec:       workv1.AppliedManifestWorkSpec{HubHash: o.hubHash, AgentID: o.agentID, ManifestWorkName: work},
			}}
		} else if maps.Equal(held.Labels, labels) {
			return nil
		}
		changed := *held
		changed.Labels = labels
		return &kube.Write[*appliedWork]{Verb: kube.Update, Body: changed}
	})
	owner := o.Of(work)
	if err == nil && len(owner) == 0 {
		err = kube.ErrBehind
	}
	if err != nil {
		return nil, fmt.Errorf("writing AppliedManifestWork %s: %w", name, err)
	}
	return owner, nil
}

// List writes which resources an owner has.
func (o *Owners) List(ctx context.Context, owner Owner, resources []workv1.AppliedManifestResourceMeta) error {
	slices.SortFunc(resources, func(a, b workv1.AppliedManifestResourceMeta) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Resource, b.Resource),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	resources = slices.Compact(resources)
	return o.Cache.Apply(ctx, "", owner[0].Name, func(held *appliedWork) *kube.Write[*appliedWork] {
		if held == nil || slices.Equal(held.Status.AppliedResources, resources) && held.Status.EvictionStartTime == nil {
			return nil
		}
		changed := *held
		changed.Status = workv1.AppliedManifestWorkStatus{AppliedResources: resources}
		return &kube.Write[*appliedWork]{Verb: kube.UpdateStatus, Body: changed}
	})
}

// Remove deletes an owner that no resource refers to any more.
func (o *Owners) Remove(ctx context.Context, owner Owner) error {
	for _, applied := range owner {
		for _, step := range []func(*appliedWork) *kube.Write[*appliedWork]{dropFinalizer, kube.Remove[*appliedWork]} {
			err := o.Cache.Apply(ctx, "", applied.Name, func(held *appliedWork) *kube.Write[*appliedWork] {
				if held == nil {
					return nil
				}
				return step(held)
			})
			if err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("removing AppliedManifestWork %s: %w", applied.Name, err)
			}
		}
	}
	return nil
}

func dropFinalizer(held *appliedWork) *kube.Write[*appliedWork] {
	if i := slices.Index(held.Finalizers, workv1.AppliedManifestWorkFinalizer); i >= 0 {
		return kube.SetFinalizers(held, slices.Delete(slices.Clone(held.Finalizers), i, i+1))
	}
	return nil
}
