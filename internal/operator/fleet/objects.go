// Package fleet is the operator's side of the hub: it reports on clusters, and accepts and releases them.
package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// An object has the few fields that we read, of any kind. Manifests, other annotations
// and managed fields, which are most of a large fleet's bytes, are skipped.
type object struct {
	metadata `json:"metadata"`
	Spec     struct {
		HubAcceptsClient bool                   `json:"hubAcceptsClient"` // of a cluster
		RenewTime        time.Time              `json:"renewTime"`        // of a lease
		WorkReference    v1alpha1.WorkReference `json:"workReference"`    // of a reference
	} `json:"spec"`
	Status struct {
		Conditions         []metav1.Condition `json:"conditions"`
		TemplateGeneration int64              `json:"templateGeneration"` // of a reference
		Binding            v1alpha1.Binding   `json:"binding"`            // of a reference
	} `json:"status"`

	finalizedByBridge bool            // a bridge has written it, and no one else added WorkFinalizer; read for one cluster only
	rollouts          rollout.Records // of a template
	failure           string          // of a work or a reference: the first manifest that was not applied, and why
}

type metadata struct {
	Namespace       string            `json:"namespace"`
	Name            string            `json:"name"`
	UID             types.UID         `json:"uid"`
	ResourceVersion string            `json:"resourceVersion"`
	Generation      int64             `json:"generation"`
	Labels          map[string]string `json:"labels"`
	Finalizers      []string          `json:"finalizers"`
	DeletedAt       time.Time         `json:"deletionTimestamp"`
	Annotations     struct {
		Strays string `json:"bridge.open-cluster-management.io/strays"` // v1alpha1.StraysAnnotation
		// These are in the package identity.
		Applicant    string `json:"bridge.open-cluster-management.io/applicant"`
		Version      string `json:"agent.open-cluster-management.io/bridge-version"`
		AppliesWorks string `json:"agent.open-cluster-management.io/bridge-applies-works"`
	} `json:"annotations"`
}

func (m *metadata) GetNamespace() string       { return m.Namespace }
func (m *metadata) GetName() string            { return m.Name }
func (m *metadata) GetUID() types.UID          { return m.UID }
func (m *metadata) GetResourceVersion() string { return m.ResourceVersion }

func (o *object) terminating() bool { return !o.DeletedAt.IsZero() }
func (o *object) source() string    { return o.Labels[v1alpha1.SourceLabel] }

// unlabelled reports whether a cluster exists, and no bridge serves it.
func (o *object) unlabelled() bool { return o != nil && o.UID != "" && o.source() == "" }

// heldByBridge reports whether a work or a reference has the bridge's finalizer. A klusterlet's has the
// same name, so on a ManifestWork of an unlabelled cluster the hub's record of writes decides.
func heldByBridge(cluster, work *object) bool {
	return slices.Contains(work.Finalizers, v1alpha1.WorkFinalizer) &&
		(!cluster.unlabelled() || work.finalizedByBridge || work.Spec.WorkReference.Name != "")
}

// condition returns the zero Condition if the object has none of that type.
func (o *object) condition(kind string) metav1.Condition {
	if found := meta.FindStatusCondition(o.Status.Conditions, kind); found != nil {
		return *found
	}
	return metav1.Condition{}
}

// decode reads the status of each manifest only for a work that has failed.
func decode(data []byte) (*object, error) {
	o, err := kube.JSON[object](data)
	if slices.ContainsFunc(o.Status.Conditions, rollout.IsRecord) {
		o.rollouts = rollout.Read(o.UID, o.Status.Conditions)
	}
	if err != nil || o.condition(workv1.WorkApplied).Status != metav1.ConditionFalse {
		return o, err
	}
	work, err := kube.JSON[struct {
		Status workv1.ManifestWorkStatus `json:"status"`
	}](data)
	for _, manifest := range work.Status.ResourceStatus.Manifests {
		if applied := meta.FindStatusCondition(manifest.Conditions, workv1.ManifestApplied); applied != nil && applied.Status == metav1.ConditionFalse {
			o.failure = fmt.Sprintf("%s %s: %s", manifest.ResourceMeta.Kind, manifest.ResourceMeta.Name, applied.Message)
			break
		}
	}
	return o, err
}

// fieldManager is the name under which the hub records the bridge's writes.
const fieldManager = "ocm-mqtt-bridge"

// decodeInFull is decode, and also finds who added the work finalizer.
func decodeInFull(data []byte) (*object, error) {
	o, err := decode(data)
	if err != nil {
		return o, err
	}
	full, err := kube.JSON[metav1.PartialObjectMetadata](data)
	// Replacing a status can erase the record of who added the finalizer, so any write of a bridge counts.
	var written, others bool
	for _, entry := range full.ManagedFields {
		byBridge := entry.Manager == fieldManager
		added := entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.String(), v1alpha1.WorkFinalizer)
		written, others = written || byBridge, others || added && !byBridge
	}
	o.finalizedByBridge = written && !others
	return o, err
}

// byName starts the only field selector that we use.
const byName = "metadata.name="

type cache = kube.Cache[*object]

// follow keeps a cache of each source current until ctx ends, and returns them
// once they are full. That of a resource which the hub lacks stays empty.
func follow(ctx context.Context, client *kube.Client, wholeFleet bool, sources ...kube.Source[*object]) ([]*cache, error) {
	var caches []*cache
	var toRun []kube.Runner
	for _, source := range sources {
		source.Decode = decodeInFull
		if wholeFleet {
			source.Decode = decode
		}
		// A list of the whole fleet is only shown, and costs the hub several times as much from etcd.
		source.MayLag = wholeFleet
		cache := kube.NewCache(client, source)
		caches = append(caches, cache)

		// A cache retries for ever, so find what would never work first.
		if served, err := client.Serves(ctx, source.Resource); err != nil {
			return nil, fmt.Errorf("reaching the hub: %w", err)
		} else if !served && source.Resource == kube.Clusters {
			return nil, errNoHub
		} else if !served {
			continue
		}
		name := strings.TrimPrefix(source.FieldSelector, byName)
		need := kube.Access{Resource: source.Resource, Namespace: source.Namespace, Name: name, Verbs: []string{"list", "watch"}}
		if denied, err := client.Denied(ctx, []kube.Access{need}); err != nil {
			return nil, err
		} else if len(denied) > 0 {
			return nil, fmt.Errorf("you need the permission to %s", denied[0])
		}
		toRun = append(toRun, cache)
	}
	return caches, kube.Start(ctx, toRun...)
}

// followIdentities is follow for a kind that is not essential: without its CRD or the right to read it, the cache stays empty.
func followIdentities(ctx context.Context, client *kube.Client) (*kube.Cache[*identity.Edge], error) {
	cache := kube.NewCache(client, kube.Source[*identity.Edge]{Resource: kube.Identities, MayLag: true, Decode: kube.JSON[identity.Edge]})
	if served, err := client.Serves(ctx, kube.Identities); !served {
		return cache, err
	}
	if denied, err := client.Denied(ctx, []kube.Access{{Resource: kube.Identities, Verbs: []string{"list", "watch"}}}); err != nil || len(denied) > 0 {
		return cache, err
	}
	return cache, kube.Start(ctx, cache)
}
