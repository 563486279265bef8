package works

import (
	"slices"
	"time"

	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/delivery"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// follow passes every change on the hub to the cluster that it concerns.
// Clusters come last, so that each starts out with all of its works.
func (s *Service) follow() {
	s.Caches.Works.OnChange(s.onWork)
	s.Caches.References.OnChange(s.onWork)
	for _, templates := range s.Caches.Templates {
		templates.OnChange(s.onTemplate)
	}
	s.Clusters.OnChange(s.onCluster)
}

func (s *Service) onCluster(change kube.Change[*clusterv1.ManagedCluster]) {
	defer s.onPrune(change)
	name, served := change.Object().Name, handlers.Served(change.New, s.Source)
	if old := s.cluster(name); old == nil && !served || old != nil && served && old.uid == change.New.UID {
		return
	}
	if !served {
		s.mu.Lock()
		delete(s.served, name)
		s.mu.Unlock()
		s.Log.Debug("no longer serving a cluster", "cluster", name)
		return
	}

	c := &cluster{name: name, uid: change.New.UID, placed: map[string]map[string]bool{}, surveyedAt: time.Now()}
	c.edge = delivery.New(delivery.Config{
		Cluster: name, ClusterUID: c.uid, StrayGrace: s.StrayGrace,
		OnVerdict:   func(work string) { s.writes.Add(queue.Key{Cluster: name, Name: work}) },
		OnStrays:    func() { s.noteSoon(name) },
		OnDelivered: func(took time.Duration) { s.Metrics.DeliverySeconds.Observe(took.Seconds()) },
	})
	// The lock keeps the edge's events out until the cluster has its works, and changes in from the first.
	s.update(c, func(now time.Time) {
		s.mu.Lock()
		s.served[name] = c
		s.mu.Unlock()
		for _, work := range s.Caches.Works.In(name) {
			c.notePlaced(nil, work)
		}
		s.offerAll(c, now)
		c.edge.Recall(s.straysIn(change.New, v1alpha1.StraysAnnotation), now)
	})
	s.audits.Add(queue.Key{Cluster: name})
	s.Log.Debug("serving a cluster", "cluster", name)
}

func (s *Service) onWork(change kube.Change[*work.Work]) {
	work := change.Object()
	c := s.cluster(work.Namespace)
	if c == nil {
		return
	}
	s.update(c, func(now time.Time) {
		if change.Deleted {
			last, _ := s.destination(c).Offers(change.Old, nil)
			c.edge.Deleted(last, now)
		}
		s.offer(c, work.Name, now)
		if c.notePlaced(change.Old, change.New) {
			for _, reference := range s.Caches.References.In(c.name) {
				s.offer(c, reference.Name, now)
			}
		}
	})
}

func (s *Service) onTemplate(change kube.Change[*work.Template]) {
	if old, now := change.Old, change.New; old != nil && now != nil &&
		old.UID == now.UID && old.Generation == now.Generation && old.Spec == now.Spec && old.Placed == now.Placed {
		return
	}
	for _, user := range s.Caches.Users(change.Object().Reference()) {
		if c := s.cluster(user.Cluster); c != nil {
			s.update(c, func(now time.Time) { s.offer(c, user.Name, now) })
		}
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
	for _, work := range slices.Concat(s.Caches.Works.In(c.name), s.Caches.References.In(c.name)) {
		s.offer(c, work.Name, now)
	}
}

func (s *Service) offer(c *cluster, name string, now time.Time) {
	owner, _ := s.offers(c, name)
	c.edge.Want(name, owner, now)
	if !s.draining.Load() {
		s.writes.Add(queue.Key{Cluster: c.name, Name: name})
	}
}

func (s *Service) offers(c *cluster, name string) (owner, refused *work.Offer) {
	return s.destination(c).Offers(s.Caches.Works.Get(c.name, name), s.Caches.References.Get(c.name, name))
}

func (s *Service) destination(c *cluster) work.Destination {
	return work.Destination{
		ClusterUID:         c.uid,
		MaxPacketSize:      int(s.packetLimit.Load()),
		TemplateNamespaces: s.Caches.Namespaces,
		Template:           s.Caches.Template,
		Placed:             func(template *work.Template) bool { return c.placed[template.PlacedBy()] != nil },
	}
}
