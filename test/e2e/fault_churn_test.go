package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// Few names, so that they are reused all the time. A workload has the name of its work, or of its reference and template.
var (
	churnedWorks      = []string{"w0", "w1", "w2", "w3"}
	churnedReferences = []string{"r0", "r1"}

	churnedWorkKind      = schema.GroupVersion(workv1.GroupVersion).WithResource("manifestworks")
	churnedReferenceKind = v1alpha1.GroupVersion.WithResource("referenceworks")
	churnedTemplateKind  = schema.GroupVersion(workv1alpha1.GroupVersion).WithResource("manifestworkreplicasets")
)

const churnNamespace = "app"

// A deletion is what the user asked for. It is noted before the request is made.
type deletion struct {
	uid, cluster, name string
	at                 time.Time
	orphan, forced     bool
}

// A churn is users who create, update and delete works without pause.
type churn struct {
	f         *fleet
	changes   atomic.Int64
	deletions sync.Map // by UID, as a string
	values    sync.Map // has UID/VALUE for each value that a work was seen with
}

func (c *churn) deletionOf(uid string) (deletion, bool) {
	found, ok := c.deletions.Load(uid)
	d, _ := found.(deletion)
	return d, ok
}

// deletionsOf returns the deletions of one name on one cluster, oldest first.
func (c *churn) deletionsOf(cluster, name string) (found []deletion) {
	for _, stored := range c.deletions.Range {
		if d := stored.(deletion); d.cluster == cluster && d.name == name {
			found = append(found, d)
		}
	}
	slices.SortFunc(found, func(a, b deletion) int { return a.at.Compare(b.at) })
	return found
}

// noteValue comes before each change of a work, so every value of a deleted one is known.
func (c *churn) noteValue(work *unstructured.Unstructured) {
	manifests, _, _ := unstructured.NestedSlice(work.Object, "spec", "workload", "manifests")
	value, _, _ := unstructured.NestedString(manifests[0].(map[string]any), "data", "value")
	c.values.Store(string(work.GetUID())+"/"+value, nil)
}

func (c *churn) had(uid, value string) bool {
	_, had := c.values.Load(uid + "/" + value)
	return had
}

func workloadOf(name, value string) map[string]any {
	return map[string]any{"workload": map[string]any{"manifests": []workv1.Manifest{configMap(churnNamespace, name, value)}}}
}

func (c *churn) create(ctx context.Context, objects dynamic.ResourceInterface, apiVersion, kind, name string, spec any) error {
	text, err := json.Marshal(map[string]any{"apiVersion": apiVersion, "kind": kind, "metadata": map[string]string{"name": name}, "spec": spec})
	if err != nil {
		return err
	}
	var object unstructured.Unstructured
	if err := object.UnmarshalJSON(text); err != nil {
		return err
	}
	_, err = objects.Create(ctx, &object, metav1.CreateOptions{})
	return err
}

func (c *churn) patch(ctx context.Context, objects dynamic.ResourceInterface, name string, patch map[string]any) error {
	text, err := json.Marshal(patch)
	if err == nil {
		_, err = objects.Patch(ctx, name, types.MergePatchType, text, metav1.PatchOptions{})
	}
	return err
}

func (c *churn) templates() dynamic.ResourceInterface {
	return c.f.hub.dynamic.Resource(churnedTemplateKind).Namespace(c.f.source)
}

func (c *churn) createTemplates() {
	for _, name := range churnedReferences {
		must(c.f.t, c.create(c.f.ctx, c.templates(), workv1alpha1.GroupVersion.String(), "ManifestWorkReplicaSet", name, map[string]any{
			"manifestWorkTemplate": workloadOf(name, "first"), "placementRefs": []map[string]string{{"name": "none"}},
		}))
	}
}

// run changes the works of clusters until stop is closed. Nobody else may write their specs.
func (c *churn) run(stop <-chan struct{}, random *rand.Rand, clusters []string) {
	// Each name changes every few seconds. Any faster, and an outage would leave nothing but pending deletes.
	names := len(clusters) * (len(churnedWorks) + len(churnedReferences))
	pause := max(4*time.Second/time.Duration(names), 100*time.Millisecond)
	for {
		select {
		case <-stop:
			return
		case <-time.After(pause):
		}
		cluster, index := clusters[random.IntN(len(clusters))], random.IntN(len(churnedWorks)+len(churnedReferences))
		dice, value := random.IntN(100), fmt.Sprint(random.Uint32())
		// Like kubectl in a loop, it insists until the hub has answered.
		err := testbed.Poll(c.f.ctx, 5*time.Minute, func(ctx context.Context) error {
			if index < len(churnedWorks) {
				return c.changeWork(ctx, cluster, churnedWorks[index], dice, value)
			}
			return c.changeReference(ctx, cluster, churnedReferences[index-len(churnedWorks)], dice, value)
		})
		if err != nil {
			if c.f.ctx.Err() == nil {
				c.f.t.Errorf("changing a work of %s: %v", cluster, err)
			}
			return
		}
	}
}

func (c *churn) counted(err error) error {
	if err == nil {
		c.changes.Add(1)
	}
	return err
}

func (c *churn) changeWork(ctx context.Context, cluster, name string, dice int, value string) error {
	works := c.f.hub.dynamic.Resource(churnedWorkKind).Namespace(cluster)
	create := func() error {
		return c.counted(c.create(ctx, works, workv1.GroupVersion.String(), "ManifestWork", name, workloadOf(name, value)))
	}
	current, err := works.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return create()
	} else if err != nil || current.GetDeletionTimestamp() != nil {
		return err
	}
	c.noteValue(current)
	_, orphan, _ := unstructured.NestedMap(current.Object, "spec", "deleteOption") // absent unless set below
	switch {
	case dice < 60:
		return c.counted(c.patch(ctx, works, name, map[string]any{"spec": workloadOf(name, value)}))
	case dice < 70:
		return c.counted(c.patch(ctx, works, name, map[string]any{"metadata": map[string]any{"labels": map[string]string{"value": value}}}))
	case dice < 77: // a policy, and the delete right behind it
		if err := c.patch(ctx, works, name, map[string]any{"spec": map[string]any{"deleteOption": map[string]string{"propagationPolicy": "Orphan"}}}); err != nil {
			return err
		}
		return c.delete(ctx, works, current, deletion{orphan: true})
	case dice < 95 || orphan:
		return c.delete(ctx, works, current, deletion{orphan: orphan})
	}
	// An impatient user strips the finalizer and uses the name again.
	if err := c.delete(ctx, works, current, deletion{forced: true}); err != nil {
		return err
	}
	if err := c.patch(ctx, works, name, map[string]any{"metadata": map[string]any{"finalizers": nil}}); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	return create()
}

func (c *churn) changeReference(ctx context.Context, cluster, name string, dice int, value string) error {
	references := c.f.hub.dynamic.Resource(churnedReferenceKind).Namespace(cluster)
	current, err := references.Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		spec := v1alpha1.ReferenceWorkSpec{WorkReference: v1alpha1.WorkReference{Namespace: c.f.source, Name: name}}
		return c.counted(c.create(ctx, references, v1alpha1.GroupVersion.String(), "ReferenceWork", name, spec))
	case err != nil || current.GetDeletionTimestamp() != nil:
		return err
	case dice < 3: // this reaches every cluster
		return c.counted(c.patch(ctx, c.templates(), name, map[string]any{"spec": map[string]any{"manifestWorkTemplate": workloadOf(name, value)}}))
	case dice < 30:
		return c.delete(ctx, references, current, deletion{})
	}
	return nil
}

func (c *churn) delete(ctx context.Context, objects dynamic.ResourceInterface, current *unstructured.Unstructured, d deletion) error {
	d.uid, d.cluster, d.name, d.at = string(current.GetUID()), current.GetNamespace(), current.GetName(), time.Now()
	c.deletions.Store(d.uid, d)
	return c.counted(objects.Delete(ctx, current.GetName(), *metav1.NewPreconditionDeleteOptions(string(current.GetUID()))))
}
