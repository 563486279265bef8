package works

import (
	"context"
	"maps"
	"slices"
	"sync"

	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// Caches hold the hub's works, references and templates. A standby keeps them warm too.
type Caches struct {
	Client     *kube.Client
	Works      *kube.Cache[*work.Work]
	References *kube.Cache[*work.Work]
	Templates  map[string]*kube.Cache[*work.Template] // by namespace
	Revisions  map[string]*kube.Cache[*work.Revision] // the same
	Namespaces []string                               // the keys of Templates

	mu    sync.RWMutex
	users map[v1alpha1.WorkReference]map[queue.Key]bool // never holds an empty set
}

// NewCaches returns caches that keep no specs of clusters which source does not serve. The caller runs them.
func NewCaches(client *kube.Client, clusters *kube.Cache[*clusterv1.ManagedCluster], source string, templateNamespaces []string) *Caches {
	c := &Caches{
		Client:     client,
		Templates:  map[string]*kube.Cache[*work.Template]{},
		Revisions:  map[string]*kube.Cache[*work.Revision]{},
		Namespaces: templateNamespaces,
		users:      map[v1alpha1.WorkReference]map[queue.Key]bool{},
	}
	works := work.Decoder{
		Specs:  &work.Specs{},
		Served: func(name string) bool { return handlers.Served(clusters.Get("", name), source) },
		Cached: func(namespace, name string) *work.Work { return c.Works.Get(namespace, name) },
	}
	references := works
	references.Cached = func(namespace, name string) *work.Work { return c.References.Get(namespace, name) }

	c.Works = kube.NewCache(client, kube.Source[*work.Work]{Resource: kube.Works, Decode: works.ManifestWork})
	c.References = kube.NewCache(client, kube.Source[*work.Work]{Resource: kube.References, Decode: references.ReferenceWork})
	for _, namespace := range templateNamespaces {
		c.Templates[namespace] = kube.NewCache(client, kube.Source[*work.Template]{Resource: kube.Templates, Namespace: namespace, Decode: works.Template})
		c.Revisions[namespace] = kube.NewCache(client, kube.Source[*work.Revision]{
			Resource: kube.Revisions, Namespace: namespace, LabelSelector: v1alpha1.RevisionLabel, Decode: works.Revision,
		})
	}

	c.References.OnChange(c.indexUsers)
	clusters.OnChange(func(change kube.Change[*clusterv1.ManagedCluster]) {
		if handlers.Served(change.Old, source) && !handlers.Served(change.New, source) {
			c.Works.Trim(change.Old.Name, func(work *work.Work) *work.Work {
				trimmed := *work
				trimmed.Spec = nil
				return &trimmed
			})
		}
	})
	return c
}

// Template returns a template from one of the template namespaces, or nil.
func (c *Caches) Template(namespace, name string) *work.Template {
	if templates := c.Templates[namespace]; templates != nil {
		return templates.Get(namespace, name)
	}
	return nil
}

// RefreshTemplate reads a template from the hub, if there is one to read.
func (c *Caches) RefreshTemplate(ctx context.Context, template *v1alpha1.WorkReference) error {
	if template == nil || c.Templates[template.Namespace] == nil {
		return nil
	}
	return c.Templates[template.Namespace].Refresh(ctx, template.Namespace, template.Name)
}

// Users returns the references that point at a template or are still bound to it, whoever serves their cluster.
func (c *Caches) Users(template v1alpha1.WorkReference) []queue.Key {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Keys(c.users[template]))
}

// InUse reports whether a template has Users.
func (c *Caches) InUse(template v1alpha1.WorkReference) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.users[template] != nil
}

func (c *Caches) indexUsers(change kube.Change[*work.Work]) {
	key := queue.Key{Cluster: change.Object().Namespace, Name: change.Object().Name}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, template := range change.Old.Templates() {
		if delete(c.users[template], key); len(c.users[template]) == 0 {
			delete(c.users, template)
		}
	}
	for _, template := range change.New.Templates() {
		if c.users[template] == nil {
			c.users[template] = map[queue.Key]bool{}
		}
		c.users[template][key] = true
	}
}
