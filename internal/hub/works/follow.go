package works

import (
	"maps"
	"slices"
	"time"

	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// Start passes every change on the hub to the cluster that it concerns, from now on. The caches must have synced.
// Clusters come last, so that each starts out with all of its works.
func (s *Service) Start() {
	s.Caches.Works.OnChange(s.onWork)
	s.Caches.References.OnChange(s.onWork)
	for _, templates := range s.Caches.Templates {
		templates.OnChange(s.onTemplate)
	}
	for _, revisions := range s.Caches.Revisions {
		revisions.OnChange(s.onRevision)
	}
	s.Clusters.OnChange(s.onCluster)
}

func (s *Service) onCluster(change kube.Change[*clusterv1.ManagedCluster]) {
	defer s.onPrune(change)
	name, served := change.Object().Name, handlers.Served(change.New, s.Source)
	if old := s.cluster(name); old == nil && !served {
		return
	} else if old != nil && served && old.uid == change.New.UID {
		s.onValues(old, change)
		return
	}
	if !served {
		s.mu.Lock()
		delete(s.served, name)
		s.mu.Unlock()
		s.Log.Debug("no longer serving a cluster", "cluster", name)
		return
	}

	c := s.newCluster(change.New)
	// The lock keeps the edge's events out until the cluster has its works, and changes in from the first.
	s.update(c, func(now time.Time) {
		s.mu.Lock()
		s.served[name] = c
		s.mu.Unlock()
		for _, object := range s.Caches.Works.In(name) {
			c.notePlaced(nil, object)
		}
		s.offerAll(c, now)
		c.edge.Recall(s.straysIn(change.New, v1alpha1.StraysAnnotation), now)
	})
	s.audits.Add(name)
	s.Log.Debug("serving a cluster", "cluster", name)
}

// onValues resolves a cluster's references again if what templates may substitute has changed.
func (s *Service) onValues(c *cluster, change kube.Change[*clusterv1.ManagedCluster]) {
	c.mu.Lock()
	c.object = change.New // also so that the old one can be freed
	c.mu.Unlock()
	if maps.Equal(change.Old.Labels, change.New.Labels) && maps.Equal(change.Old.Annotations, change.New.Annotations) {
		return
	}
	for _, reference := range s.Caches.References.In(c.name) {
		s.Reoffer(queue.Key{Cluster: c.name, Name: reference.Name})
	}
}

// onRevision is for the rare one that is deleted or restored while references stand on it.
func (s *Service) onRevision(change kube.Change[*work.Revision]) {
	for _, owner := range change.Object().OwnerReferences {
		template := s.Caches.Template(change.Object().Namespace, owner.Name)
		if id := change.Object().Labels[v1alpha1.RevisionLabel]; template != nil && template.Rollout.Staged() && id != template.Rollout.Head.ID {
			s.reofferUsers(template.Reference())
		}
	}
}

func (s *Service) onWork(change kube.Change[*work.Work]) {
	c := s.cluster(change.Object().Namespace)
	if c == nil {
		return
	}
	s.update(c, func(now time.Time) {
		if change.Deleted {
			c.edge.HubDeleted(change.Old, now)
		}
		s.offer(c, change.Object().Name, now)
		if c.notePlaced(change.Old, change.New) {
			for _, reference := range s.Caches.References.In(c.name) {
				s.offer(c, reference.Name, now)
			}
		}
	})
}

func (s *Service) onTemplate(change kube.Change[*work.Template]) {
	if old, now := change.Old, change.New; old == nil || now == nil || old.Rollout.Digest() != now.Rollout.Digest() || old.Placed != now.Placed {
		s.reofferUsers(change.Object().Reference())
	}
}

func (s *Service) reofferUsers(template v1alpha1.WorkReference) {
	for _, user := range s.Caches.Users(template) {
		s.Reoffer(user)
	}
}

// notePlaced tracks the works that OCM's controller made from templates, and reports whether that set of templates changed.
func (c *cluster) notePlaced(old, current *work.Work) bool {
	before, after := old.PlacedBy(), current.PlacedBy()
	if before == after {
		return false
	}
	if before != "" {
		if delete(c.placed[before], old.Name); len(c.placed[before]) == 0 {
			delete(c.placed, before)
		}
	}
	if after != "" {
		if c.placed[after] == nil {
			c.placed[after] = map[string]bool{}
		}
		c.placed[after][current.Name] = true
	}
	return true
}

// The functions below need the cluster's lock. They read the caches under it, so the last call sees the last change.

func (s *Service) offerAll(c *cluster, now time.Time) {
	for _, object := range slices.Concat(s.Caches.Works.In(c.name), s.Caches.References.In(c.name)) {
		s.offer(c, object.Name, now)
	}
}

func (s *Service) offer(c *cluster, name string, now time.Time) {
	c.edge.HubChanged(name, now)
	if reference := s.Caches.References.Get(c.name, name); reference != nil {
		s.OnOffer(*reference.Template)
	}
	if !s.draining.Load() {
		s.writes.Add(queue.Key{Cluster: c.name, Name: name})
	}
}
