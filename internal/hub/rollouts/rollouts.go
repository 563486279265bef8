// Package rollouts is the I/O around package rollout: it stores each template's
// revisions and record, and tells the work service whose turn it is.
package rollouts

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/works"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/metrics"
)

// A Controller steers the rollouts of one source.
type Controller struct {
	Source   string
	Clusters *kube.Cache[*clusterv1.ManagedCluster]
	Caches   *works.Caches
	Works    *works.Service
	// Expected returns the clusters in which fan-out has yet to make a template's reference.
	Expected func(*work.Template) []string
	Metrics  *metrics.Metrics
	Log      *slog.Logger

	due *queue.Queue[v1alpha1.WorkReference]

	mu     sync.RWMutex // never held while calling out, since Turn runs under a cluster's lock
	states map[v1alpha1.WorkReference]*state
}

// A state is what this process knows of one template, beyond what the hub has.
type state struct {
	uid types.UID

	// These belong to Controller.mu.
	history rollout.History // as the hub has it
	// unstaged is the template as it last went to all clusters at once. That needs no record, so it may be ahead of history.
	unstaged *work.Template
	turns    map[rollout.Key]*v1alpha1.Pin // given, and not yet stored in their references
	pace     time.Duration                 // how long changes are gathered, since each step visits every cluster

	// These belong to step.
	planner  rollout.Planner
	offered  work.Turn // what references without a pin were last offered by
	storedAt time.Time
}

// Start must come before that of Works, and Serve after it. The caches must have synced.
func (c *Controller) Start() {
	c.due = queue.NewMeasured[v1alpha1.WorkReference]("rollouts", c.Metrics, c.Log)
	c.states = map[v1alpha1.WorkReference]*state{}
	for _, namespace := range c.Caches.Namespaces {
		c.Caches.Templates[namespace].OnChange(c.onTemplate)
	}
	c.Caches.References.OnChange(func(change kube.Change[*work.Work]) {
		for _, template := range change.Old.Templates() { // Works tells us of the new state, once it has taken that in
			c.Soon(template)
		}
	})
	c.Clusters.OnChange(func(change kube.Change[*clusterv1.ManagedCluster]) {
		if old, now := change.Old, change.New; handlers.Served(old, c.Source) != handlers.Served(now, c.Source) || old != nil && now != nil &&
			(old.Labels[v1alpha1.GroupLabel] != now.Labels[v1alpha1.GroupLabel] || disconnected(old) != disconnected(now)) {
			c.ClusterChanged(change.Object().Name)
		}
	})
}

// Serve works until ctx ends.
func (c *Controller) Serve(ctx context.Context) error {
	c.due.Run(ctx, 4, c.step)
	return nil
}

// ClusterChanged says that a cluster counts differently, for example because it has fallen silent.
func (c *Controller) ClusterChanged(cluster string) {
	for _, ref := range c.Caches.References.In(cluster) {
		c.Soon(*ref.Template)
	}
}

// Soon says that one of a template's references has changed.
func (c *Controller) Soon(template v1alpha1.WorkReference) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if s := c.states[template]; s != nil {
		c.due.AddAfter(template, s.pace)
	}
}

func (c *Controller) onTemplate(change kube.Change[*work.Template]) {
	name, template := change.Object().Reference(), change.New
	if change.Old == nil || template == nil || change.Old.Rollout.Digest() != template.Rollout.Digest() ||
		!change.Old.Rollouts[c.Source].Equal(template.Rollouts[c.Source].History) {
		defer c.due.Add(name)
	} else {
		defer c.Soon(name)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if template == nil {
		delete(c.states, name)
		return
	}
	s := c.states[name]
	if s == nil || s.uid != template.UID {
		s = &state{uid: template.UID, turns: map[rollout.Key]*v1alpha1.Pin{}}
		c.states[name] = s
	}
	if s.history = template.Rollouts[c.Source].History; !template.Rollout.Staged() {
		if clear(s.turns); template.Spec.Refusal == nil {
			s.unstaged = template
		}
	}
}

// Turn says what a staged template has for one of its references.
func (c *Controller) Turn(template *work.Template, ref *work.Work) work.Turn {
	c.mu.RLock()
	defer c.mu.RUnlock()
	s := c.states[template.Reference()]
	if s == nil || s.uid != template.UID {
		return work.Turn{}
	}
	turn := s.common()
	turn.Pin = s.turns[rollout.Key{Cluster: ref.Namespace, Name: ref.Name}]
	return turn
}

// common is the turn of a reference that has been given none. It needs Controller.mu.
func (s *state) common() work.Turn {
	if !s.history.Staged || s.unstaged != nil && s.unstaged.Rollout.Head != s.history.Base {
		return work.Turn{}
	}
	return work.Turn{Known: true, Base: s.history.Base, Good: s.history.LastGood()}
}
