package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// A Release gives up on an edge: the hub no longer waits for it to confirm deletes.
type Release struct {
	Connected bool     // the edge was online when the bridge last looked
	Steps     []string // what Do will do; empty if nothing

	client  *kube.Client
	name    string
	cluster *object // nil if it is gone
	holders []holder
}

// A holder is a kind of object that can carry a finalizer of ours.
type holder struct {
	kind, finalizer string
	cache           *cache
	ours            func(*object) bool
}

func (h holder) held() []*object {
	held := slices.DeleteFunc(h.cache.All(), func(o *object) bool { return !h.ours(o) })
	return sortedByName(held)
}

// PlanRelease changes nothing. Do must be called before ctx ends.
func PlanRelease(ctx context.Context, client *kube.Client, name string) (*Release, error) {
	cluster, err := findCluster(ctx, client, name)
	if err != nil {
		return nil, err
	}
	caches, err := follow(ctx, client, false,
		kube.Source[*object]{Resource: kube.Works, Namespace: name},
		kube.Source[*object]{Resource: kube.References, Namespace: name},
		kube.Source[*object]{Resource: kube.Clusters, FieldSelector: byName + name})
	if err != nil {
		return nil, err
	}
	holdsWork := func(o *object) bool { return heldByBridge(cluster, o) }
	holdsCluster := func(o *object) bool { return slices.Contains(o.Finalizers, v1alpha1.ReferencesFinalizer) }
	r := &Release{client: client, name: name, cluster: cluster, holders: []holder{
		{kube.Works.Kind, v1alpha1.WorkFinalizer, caches[0], holdsWork},
		{kube.References.Kind, v1alpha1.WorkFinalizer, caches[1], holdsWork},
		{kube.Clusters.Kind, v1alpha1.ReferencesFinalizer, caches[2], holdsCluster},
	}}
	// An unlabelled cluster is not served anyway, and may be a klusterlet's by now.
	if cluster != nil && !cluster.unlabelled() && cluster.Spec.HubAcceptsClient {
		r.Connected = cluster.condition(v1alpha1.ConditionConnected).Status == metav1.ConditionTrue
		r.Steps = append(r.Steps, "un-accept ManagedCluster "+name+", so that the bridge stops serving it")
	}
	for _, holder := range r.holders {
		for _, o := range holder.held() {
			step := fmt.Sprintf("drop our finalizer from %s %s", holder.kind, o.Name)
			if o.terminating() {
				step += ", which is being deleted"
			}
			r.Steps = append(r.Steps, step)
		}
	}
	if cluster == nil && len(r.Steps) == 0 {
		return nil, errNoCluster(name)
	}
	if cluster.unlabelled() && len(r.Steps) == 0 {
		return nil, fmt.Errorf("%w, and no finalizer there is the bridge's", errUnlabelled(name))
	}
	return r, nil
}

// Do carries out the plan. It deletes nothing, and is safe to repeat.
func (r *Release) Do(ctx context.Context) error {
	// A bridge that has yet to see the un-acceptance puts finalizers back, so go on until a pause brings none.
	const rounds, pause = 30, time.Second
	for round := range rounds {
		if err := r.unaccept(ctx); err != nil {
			return err
		}
		if dropped, err := r.dropFinalizers(ctx); err != nil || !dropped && round > 0 {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errors.New("something keeps putting the finalizers back: is a work agent connected straight to the hub?")
}

func (r *Release) unaccept(ctx context.Context) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		cluster, err := findCluster(ctx, r.client, r.name)
		if err != nil || cluster == nil {
			return err
		}
		if r.cluster == nil || cluster.UID != r.cluster.UID {
			return fmt.Errorf("a new cluster %s was created meanwhile: run the command again if you mean that one", r.name)
		}
		if cluster.unlabelled() != r.cluster.unlabelled() {
			return fmt.Errorf("the label %s of the cluster %s changed meanwhile: run the command again", v1alpha1.SourceLabel, r.name)
		} else if cluster.unlabelled() {
			return nil
		}
		return setAccepted(ctx, r.client, cluster, false)
	})
}

func (r *Release) dropFinalizers(ctx context.Context) (dropped bool, err error) {
	for _, holder := range r.holders {
		for _, o := range holder.held() {
			dropped = true
			err := holder.cache.Apply(ctx, o.Namespace, o.Name, func(current *object) *kube.Write[*object] {
				if current == nil || !holder.ours(current) {
					return nil
				}
				return kube.SetFinalizers(current, objects.Without(current.Finalizers, holder.finalizer))
			})
			// The next round sees whatever we lost a race with.
			if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && !errors.Is(err, kube.ErrBehind) {
				return true, fmt.Errorf("releasing %s %s: %w", holder.kind, o.Name, err)
			}
		}
	}
	return dropped, nil
}

func sortedByName(objects []*object) []*object {
	slices.SortFunc(objects, func(a, b *object) int { return cmp.Compare(a.Name, b.Name) })
	return objects
}
