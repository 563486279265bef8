// Package apply makes one resource on the edge equal to its manifest, and removes one that no manifest names.
//
// A work owns a resource by an owner reference to its AppliedManifestWork, as with
// OCM's own agent. Only what carries that reference, and no other, is ever deleted.
package apply

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/deploy/edge"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/live"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/store"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// An Applier is shared by all works, since several may hold one resource.
type Applier struct {
	client    *kube.Client
	cluster   *live.Cluster
	namespace string // the agent's own
	wake      func(work string)
	log       *slog.Logger

	claims    claims
	resources sync.Map // of *resource, by workv1.ResourceIdentifier
}

// New returns an applier. It calls wake, which must not block, for a work that should look at its resources again.
func New(client *kube.Client, cluster *live.Cluster, namespace string, wake func(work string), log *slog.Logger) *Applier {
	return &Applier{
		client: client, cluster: cluster, namespace: namespace, wake: wake, log: log,
		claims: claims{specs: map[string]*Spec{}, manifests: map[claimKey]map[string][]*Manifest{}},
	}
}

// Claim says which resources a work holds from now on: none if spec is nil.
func (a *Applier) Claim(work string, spec *Spec) {
	for _, sharer := range a.claims.set(work, spec) {
		a.wake(sharer)
	}
}

// Shared reports whether more than one manifest names a resource.
func (a *Applier) Shared(ref live.Ref) bool { return len(a.claims.on(ref)) > 1 }

// Locate finds a manifest's resource, and follows it for its work.
func (a *Applier) Locate(ctx context.Context, m *Manifest) (live.Ref, error) {
	if m.Version == "" {
		return m.GuessRef(), errors.New("it needs an apiVersion, such as v1 or apps/v1")
	}
	kind, err := a.cluster.Kind(ctx, schema.GroupVersion{Group: m.Group, Version: m.Version}, m.Kind)
	if err == nil && kind.Kind != m.Kind {
		err = fmt.Errorf("%w: write %s, not %s", live.ErrNoKind, kind.Kind, m.Kind)
	}
	if err != nil {
		return m.GuessRef(), err
	}
	ref := kind.At(m.Namespace, m.Name)
	a.cluster.Follow(m.spec.Work, ref)
	return ref, nil
}

// A Failure is an error with the reason for a manifest's Applied condition.
type Failure struct {
	Reason string
	error
}

func (f Failure) Unwrap() error { return f.error }

// Readable reports whether the work may see the content of a manifest's resource.
func (m *Manifest) Readable() bool { return m.spec.executor == nil || m.authorized.Load() }

// Apply brings a located resource in line with its manifest, and returns it, also after an error. It is nil if it does not exist.
// If hold says so, given whether the resource exists, only the work's ownership follows its delete option.
func (a *Applier) Apply(ctx context.Context, m *Manifest, ref live.Ref, owner Owner, hold func(exists bool) bool) (*live.Object, error) {
	return a.change(ctx, ref, func(r *resource) error {
		settings := m.Settings(ref)
		readOnly := settings.Strategy == workv1.UpdateStrategyTypeReadOnly
		// The hub sends what has completed as ReadOnly, and that still goes with its work.
		if m.spec.orphans(ref) || a.Protects(ref) || readOnly && !m.spec.Completes {
			if err := a.disown(ctx, r, owner); err != nil {
				return err
			}
		}
		if !m.Readable() {
			if err := a.authorize(ctx, m, ref); err != nil {
				return err
			}
		}
		switch {
		case readOnly || hold(r.current != nil):
			return nil
		case a.isState(ref):
			return errors.New("it is where the agent keeps its works or its key")
		case r.terminating():
			return fmt.Errorf("it is being deleted, and waits for the finalizers %v", r.meta().Finalizers)
		case settings.updates():
			return a.update(ctx, r, m, owner)
		case settings.Strategy == workv1.UpdateStrategyTypeCreateOnly:
			return a.createOnly(ctx, r, m, owner)
		default:
			return fmt.Errorf("this agent does not know the update strategy %q", settings.Strategy)
		}
	})
}

// owns reports whether a manifest's resource is to be deleted with its work.
func (a *Applier) owns(m *Manifest, ref live.Ref) bool {
	return !m.spec.orphans(ref) && !a.Protects(ref) && m.Settings(ref).Strategy != workv1.UpdateStrategyTypeReadOnly
}

// Protects reports whether the agent needs a resource itself. A work may change it, and never owns it.
func (a *Applier) Protects(ref live.Ref) bool {
	switch kind := ref.Kind.GroupResource().String(); kind {
	case "namespaces":
		return ref.Name == a.namespace
	case "customresourcedefinitions.apiextensions.k8s.io":
		return ref.Name == kube.AppliedWorks.String()
	case "jobs.batch":
		return false // an upgrade's, which must not outlive its work
	case "clusterroles.rbac.authorization.k8s.io", "clusterrolebindings.rbac.authorization.k8s.io":
		return strings.HasPrefix(ref.Name, a.namespace+":")
	default:
		return ref.Namespace == a.namespace || kind == kube.AppliedWorks.String()
	}
}

func (a *Applier) isState(ref live.Ref) bool {
	return ref.Kind.Resource == kube.Secrets && ref.Namespace == a.namespace && (strings.HasPrefix(ref.Name, store.NamePrefix) || ref.Name == edge.CredentialsSecret)
}

// change runs decide with the resource locked and read. If that state turns out to be old, it reads it and decides again.
func (a *Applier) change(ctx context.Context, ref live.Ref, decide func(*resource) error) (*live.Object, error) {
	entry, _ := a.resources.LoadOrStore(ref.ID(), &resource{})
	r := entry.(*resource)
	r.mu.Lock()
	defer r.mu.Unlock()
	defer func() { r.set(nil) }()

	read := a.cluster.Read
	for attempt := 1; ; attempt++ {
		current, err := read(ctx, ref)
		if err != nil {
			return nil, err
		}
		r.ref = ref
		r.set(current)
		err = decide(r)
		outdated := apierrors.IsConflict(err) && !isFieldConflict(err) || apierrors.IsAlreadyExists(err)
		if !outdated || attempt == 3 {
			return r.current, err
		}
		read = a.cluster.ReadNow
	}
}

// write makes one request about the resource, and takes its reply as the current state.
func (a *Applier) write(ctx context.Context, r *resource, request kube.Request) error {
	request.Resource, request.Namespace = r.ref.Kind.Resource, r.ref.Namespace
	if request.Method != http.MethodPost {
		request.Name = r.ref.Name
	}
	reply, err := a.client.Do(ctx, request)
	if apierrors.IsNotFound(err) {
		a.cluster.ForgetKind(r.ref.Kind)
	}
	if err != nil || request.Method == http.MethodDelete || request.As != "" {
		return err
	}
	written, err := a.cluster.Learn(r.ref, reply)
	if err == nil {
		r.set(written)
	}
	return err
}
