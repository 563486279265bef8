package rollouts

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// step takes one template's rollout as far as it can go now.
func (c *Controller) step(ctx context.Context, name v1alpha1.WorkReference) error {
	template := c.Caches.Template(name.Namespace, name.Name)
	c.mu.RLock()
	s := c.states[name]
	var unstaged *work.Template
	if s != nil {
		unstaged = s.unstaged
	}
	c.mu.RUnlock()
	if template == nil || s == nil || s.uid != template.UID {
		c.observe(name, nil)
		return nil
	}
	stored, recorded := template.Rollouts[c.Source]
	users := slices.DeleteFunc(c.Caches.Users(name), func(user queue.Key) bool { return !handlers.Served(c.Clusters.Get("", user.Cluster), c.Source) })
	if template.Placed || !recorded && len(users) == 0 {
		c.observe(name, nil)
		return c.store(ctx, template, nil)
	}

	// Revisions come first, then the record that names them, and then the turns that rest on both.
	intent, history := template.Rollout, stored.History
	var failure error
	if unstaged != nil {
		history.Base, failure = unstaged.Rollout.Head, c.keep(ctx, unstaged)
	} else if !recorded && c.anyShows(template, users) {
		history.Base = intent.Head // a release without rollouts has sent it to all
	}
	if refusal := template.Spec.Refusal; refusal != nil && !intent.Undone {
		intent.Unsendable = refusal.Message
	} else if err := c.keep(ctx, template); err != nil {
		if failure = err; intent.Staged() {
			intent.Unsendable = fmt.Sprintf("The hub does not store the revision: %.500s", err.Error())
		}
	}
	if known := c.offerCommon(s, users); intent.Staged() && !known {
		// Until this is stored, references cannot say what they have.
		history.UID, history.Staged = intent.UID, true
		return retried(c.store(ctx, template, &rollout.Record{History: history, Progress: stored.Progress}))
	}
	members := c.members(s, template, users)
	next := s.planner.Next(intent, history, members, time.Now())
	c.observe(name, &next.Record.Progress)
	if wait := s.untilStored(stored, next.Record); wait > 0 {
		c.due.AddAfter(name, wait)
	} else if err := c.store(ctx, template, &next.Record); err != nil {
		return retried(err)
	} else if stored.Progress != next.Record.Progress {
		s.storedAt = time.Now()
		c.announce(ctx, template, stored.Progress, next.Record.Progress)
	}
	if !c.give(s, template, next, len(members)) {
		return nil // the template has just changed, and is queued again
	}
	if !next.Again.IsZero() {
		c.due.AddAfter(name, max(time.Until(next.Again), s.pace)) // only step writes pace
	}
	if failure != nil {
		return retried(failure)
	}
	return c.prune(ctx, template)
}

// retried makes no error permanent, since a webhook that refuses a write may change its mind.
func retried(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(err.Error())
}

// anyShows reports whether an edge has reported on the template's present generation, with no pin.
func (c *Controller) anyShows(template *work.Template, users []queue.Key) bool {
	return slices.ContainsFunc(users, func(user queue.Key) bool {
		ref := c.Caches.References.Get(user.Cluster, user.Name)
		return ref != nil && ref.Binding != nil && ref.Binding.UID == template.UID && ref.Binding.Pin == nil &&
			ref.Status.Shows(ref.Binding.Offset+template.Generation)
	})
}

// offerCommon has references resolved again if what they wait for, or stand on without a pin, has changed.
func (c *Controller) offerCommon(s *state, users []queue.Key) (known bool) {
	c.mu.RLock()
	common := s.common()
	c.mu.RUnlock()
	if s.offered == common {
		return common.Known
	}
	s.offered = common
	for _, user := range users {
		if ref := c.Caches.References.Get(user.Cluster, user.Name); ref != nil && (ref.Binding == nil || ref.Binding.Pin == nil || ref.Binding.UID != s.uid) {
			c.Works.Reoffer(user)
		}
	}
	return common.Known
}

func (c *Controller) members(s *state, template *work.Template, users []queue.Key) []rollout.Member {
	if template.Selector != nil {
		for _, cluster := range c.Expected(template) {
			users = append(users, queue.Key{Cluster: cluster, Name: template.Name})
		}
	}
	c.mu.Lock()
	turns := s.turns
	pending := maps.Clone(turns)
	c.mu.Unlock()

	members := make([]rollout.Member, 0, len(users))
	for _, user := range users {
		cluster, ref := c.Clusters.Get("", user.Cluster), c.Caches.References.Get(user.Cluster, user.Name)
		if cluster == nil || ref != nil && (ref.Terminating() || *ref.Template != template.Reference()) {
			continue
		}
		m := rollout.Member{Key: rollout.Key{Cluster: user.Cluster, Name: user.Name}, Group: cluster.Labels[v1alpha1.GroupLabel], PinStored: true}
		var offer *work.Offer
		if offer, m.Link = c.Works.Standing(user); disconnected(cluster) {
			m.Link = rollout.Offline
		}
		if offer != nil && offer.Binding != nil && offer.Binding.UID == template.UID && offer.Source.ID != "" {
			m.Has, m.Pin, m.PinStored, m.Shown = offer.Source, offer.Binding.Pin, offer.Binding == offer.Work.Binding, offer.Shown()
			m.Outcome, m.Why = offer.Outcome()
		}
		if turn := pending[m.Key]; turn != nil && (!m.PinStored || !turn.Equal(m.Pin)) {
			m.Has, m.Pin, m.PinStored = turn.Revision, turn, false
			delete(pending, m.Key)
		}
		members = append(members, m)
	}

	// What is left is stored by now, or its reference has gone.
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(turns, func(key rollout.Key, _ *v1alpha1.Pin) bool { return pending[key] != nil })
	return members
}

func disconnected(cluster *clusterv1.ManagedCluster) bool {
	return meta.IsStatusConditionFalse(cluster.Status.Conditions, v1alpha1.ConditionConnected)
}

// give lets the step's pins take effect, unless the template has changed since it was planned.
func (c *Controller) give(s *state, planned *work.Template, next rollout.Step, members int) bool {
	const perCluster, least = 20 * time.Microsecond, 2 * time.Millisecond
	pace := max(time.Duration(members)*perCluster, least)
	if record := next.Record; !record.Staged || record.Target.ID == record.LastGood().ID && record.Counts.Waiting == 0 {
		pace = max(5*pace, 50*time.Millisecond) // nobody waits for a turn
	}

	c.mu.Lock()
	current := c.Caches.Template(planned.Namespace, planned.Name)
	unchanged := current != nil && current.Rollout.Digest() == planned.Rollout.Digest()
	if s.pace = pace; unchanged {
		maps.Copy(s.turns, next.Pins)
	}
	c.mu.Unlock()
	for key := range next.Pins {
		c.Works.Reoffer(queue.Key{Cluster: key.Cluster, Name: key.Name})
	}
	return unchanged
}

// untilStored returns how long a record may wait. Every watcher of a template gets all of it for each write, so counts alone do not hurry.
func (s *state) untilStored(stored, next rollout.Record) time.Duration {
	if stored.Progress == next.Progress || !stored.Equal(next.History) || stored.Intent != next.Intent || stored.Phase != next.Phase {
		return 0
	}
	interval := 5 * time.Second
	if next.Phase == rollout.PhaseProgressing {
		interval = time.Second
	}
	return time.Until(s.storedAt.Add(interval))
}
