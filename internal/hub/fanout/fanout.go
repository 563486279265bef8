// Package fanout makes a reference in each cluster that a template selects, removes
// it with care, and protects templates and clusters from going before their works do.
package fanout

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/works"
	"github.com/ocm-mqtt-bridge/bridge/internal/hub/writes"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/metrics"
)

// surveyDelay gathers changes before a template's clusters are counted, since each count visits them all.
const surveyDelay = 250 * time.Millisecond

// A Controller works on the hub alone. The references that it makes are delivered like any other.
type Controller struct {
	Source   string
	Clusters *kube.Cache[*clusterv1.ManagedCluster]
	Caches   *works.Caches
	Metrics  *metrics.Metrics
	Log      *slog.Logger

	clusters  *queue.Queue[string]                 // by name
	templates *queue.Queue[v1alpha1.WorkReference] // for their finalizers
	surveys   *queue.Queue[v1alpha1.WorkReference] // for their removals and conditions
	ledgers   ledgers
}

// Start must come before LetGo and Serve. The caches must have synced.
func (f *Controller) Start() {
	f.clusters = queue.NewMeasured[string]("fanout_clusters", f.Metrics, f.Log)
	f.templates = queue.NewMeasured[v1alpha1.WorkReference]("fanout_templates", f.Metrics, f.Log)
	f.surveys = queue.NewMeasured[v1alpha1.WorkReference]("fanout_removals", f.Metrics, f.Log)
	for _, cache := range f.Caches.Templates {
		cache.OnChange(f.onTemplate)
	}
	f.Caches.References.OnChange(f.onWork)
	f.Caches.Works.OnChange(f.onWork)
	f.Clusters.OnChange(f.onCluster)
}

// Serve works until ctx ends.
func (f *Controller) Serve(ctx context.Context) error {
	var workers sync.WaitGroup
	workers.Go(func() { f.clusters.Run(ctx, writes.PerLane, f.syncCluster) })
	workers.Go(func() { f.templates.Run(ctx, 2, f.protectTemplate) })
	workers.Go(func() { f.surveys.Run(ctx, 2, f.survey) })
	workers.Wait()
	return nil
}

func (f *Controller) onTemplate(change kube.Change[*work.Template]) {
	template := change.Object().Reference()
	expired := f.ledgers.expired(template)
	f.ledgers.note(template, change.New, f.Source, f.Metrics.RemovalsHeld)
	for cluster := range expired.Difference(f.ledgers.expired(template)) {
		f.clusters.Add(cluster)
	}
	f.templates.Add(template)
	f.surveys.AddAfter(template, surveyDelay)
	if now := change.New; now != nil && now.Selector != nil && !change.Old.SelectsLike(now) {
		for _, cluster := range f.Clusters.All() {
			f.clusters.Add(cluster.Name)
		}
	}
}

func (f *Controller) onWork(change kube.Change[*work.Work]) {
	old, now := change.Old, change.New
	before, after := old.Templates(), now.Templates()
	if old != nil && now != nil && slices.Equal(before, after) && old.FannedOut() == now.FannedOut() &&
		old.Terminating() == now.Terminating() && old.Finalized() == now.Finalized() {
		return
	}
	// A cluster with thousands of works must not be visited for each that it gains.
	cluster := f.Clusters.Get("", change.Object().Namespace)
	if cluster != nil && (change.Object().Template != nil || now == nil || cluster.DeletionTimestamp != nil ||
		!slices.Contains(cluster.Finalizers, v1alpha1.ReferencesFinalizer)) {
		f.clusters.Add(cluster.Name)
	}
	for _, template := range slices.Concat(before, after) {
		f.templates.Add(template)
		f.surveys.AddAfter(template, surveyDelay)
	}
}

func (f *Controller) onCluster(change kube.Change[*clusterv1.ManagedCluster]) {
	if old, now := change.Old, change.New; old != nil && now != nil && old.UID == now.UID && old.Generation == now.Generation &&
		labels.Equals(old.Labels, now.Labels) && slices.Equal(old.Finalizers, now.Finalizers) {
		return
	}
	name := change.Object().Name
	f.clusters.Add(name)
	for _, ref := range f.Caches.References.In(name) {
		f.surveys.AddAfter(*ref.Template, surveyDelay)
	}
	if change.New == nil {
		for _, template := range f.allTemplates() {
			if f.ledgers.expired(template.Reference()).Has(name) {
				f.surveys.Add(template.Reference())
			}
		}
	}
}

func (f *Controller) template(name v1alpha1.WorkReference) *work.Template {
	return f.Caches.Template(name.Namespace, name.Name)
}

func (f *Controller) allTemplates() (all []*work.Template) {
	for _, namespace := range f.Caches.Namespaces {
		all = append(all, f.Caches.Templates[namespace].In(namespace)...)
	}
	return all
}

func (f *Controller) protectTemplate(ctx context.Context, key v1alpha1.WorkReference) error {
	return f.Caches.ApplyTemplate(ctx, key, func(template *work.Template) *kube.Write[*work.Template] {
		return protect(template, f.Caches.InUse(template.Reference()))
	})
}

// protect returns the write that puts ReferencesFinalizer on an object or takes it off, if one is due.
func protect[T interface {
	kube.Object
	metav1.Object
}](object T, needed bool) *kube.Write[T] {
	switch protected := slices.Contains(object.GetFinalizers(), v1alpha1.ReferencesFinalizer); {
	case needed && !protected && object.GetDeletionTimestamp() == nil:
		return kube.SetFinalizers(object, objects.With(object.GetFinalizers(), v1alpha1.ReferencesFinalizer))
	case protected && !needed:
		return kube.SetFinalizers(object, objects.Without(object.GetFinalizers(), v1alpha1.ReferencesFinalizer))
	}
	return nil
}
