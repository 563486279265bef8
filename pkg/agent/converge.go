package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"math/rand/v2"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/cluster"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	firstRetry = 4 * time.Second
	lastRetry  = time.Minute
	// A broker may drop a message without a word, so each kind is compared now and then.
	resyncInterval = 10 * time.Minute
)

// A want is an event that the hub's copy of our state calls for.
type want struct {
	key     string
	event   wire.Event
	payload any
}

// An attempt is the last sending of a want. It is remembered until its retry is due
// even if it worked, so that a fight with another writer goes at that pace.
type attempt struct {
	content string
	delay   time.Duration
	retry   time.Time
}

// early returns a little less than d, so that a fleet drifts out of step.
func early(d time.Duration) time.Duration { return d - rand.N(d/8) }

// startOver forgets what we have told the hub, which may have heard none of it.
func (a *Agent) startOver() {
	a.nextBeat = time.Time{}
	clear(a.synced)
	clear(a.sent)
}

func (a *Agent) converge(ctx context.Context, conn *broker.Conn) {
	timer := time.NewTimer(resyncInterval)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.wake:
		case <-timer.C:
		}
		if !conn.Up() {
			continue
		}
		events, next := a.due(time.Now())
		timer.Reset(time.Until(next))
		for _, event := range events {
			if a.publish(ctx, event) != nil && !conn.Up() {
				break // the next connection starts over
			}
		}
	}
}

// due returns the events to send now, and when to look again.
func (a *Agent) due(now time.Time) (events []wire.Event, next time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	next = now.Add(resyncInterval)
	wakeAt := func(t time.Time) {
		if t.After(now) && t.Before(next) {
			next = t
		}
	}
	if a.accepted() && !a.config.AddOnsOnly {
		if !now.Before(a.nextBeat) {
			events = append(events, a.heartbeat(now))
			a.nextBeat = now.Add(early(objects.LeaseDuration(a.cluster)))
		}
		wakeAt(a.nextBeat)
	}
	wakeAt(a.joinAfter)
	for _, resync := range a.synced {
		wakeAt(resync)
	}

	wanted := map[string]bool{}
	for _, w := range a.wants(now) {
		wanted[w.key] = true
		// The hub takes one status for each version of an add-on, so a later one waits for its answer.
		// A resync's list changes with each answer to it, which is no reason to ask again.
		content := w.event.ResourceVersion
		if content == "" && w.event.Action != wire.SpecResyncRequest {
			content = string(must(json.Marshal(w.payload)))
		}
		last := a.sent[w.key]
		if last.content != content {
			last = attempt{content: content}
		}
		if !now.Before(last.retry) {
			last.delay = min(max(2*last.delay, firstRetry), lastRetry)
			last.retry = now.Add(early(last.delay))
			a.sent[w.key] = last
			w.event.Payload = must(json.Marshal(w.payload))
			events = append(events, w.event)
		}
	}
	for key, last := range a.sent {
		if !wanted[key] && !now.Before(last.retry) {
			delete(a.sent, key)
		}
		wakeAt(last.retry)
	}
	return events, next
}

func (a *Agent) heartbeat(now time.Time) wire.Event {
	lease := objects.NewLease(a.cluster.Name, now)
	return wire.Event{Kind: wire.Leases, Action: wire.SpecUpdate, Payload: must(json.Marshal(lease))}
}

func (a *Agent) wants(now time.Time) (wants []want) {
	add := func(kind wire.Kind, action wire.Action, payload any) {
		wants = append(wants, want{string(kind) + string(action), wire.Event{Kind: kind, Action: action}, payload})
	}
	switch {
	case a.deleted, now.Before(a.joinAfter):
	case a.cluster == nil && !a.config.AddOnsOnly:
		add(wire.Clusters, wire.SpecCreate, a.request)
	case !now.Before(a.synced[wire.Clusters]):
		add(wire.Clusters, wire.SpecResyncRequest, a.holdings(wire.Clusters).SpecResync())
	}
	if !a.accepted() {
		return wants
	}
	if !a.config.AddOnsOnly {
		if updated, err := cluster.MergeUpdate(a.cluster, a.request); err != nil || !equality.Semantic.DeepEqual(updated, a.cluster) {
			add(wire.Clusters, wire.SpecUpdate, a.request)
		}
		report := a.report()
		if updated, err := cluster.MergeStatus(a.cluster.Status, report.Status, now); err != nil || !equality.Semantic.DeepEqual(updated, a.cluster.Status) {
			add(wire.Clusters, wire.StatusUpdate, report)
		}
	}
	if a.addOns.used && !now.Before(a.synced[wire.AddOns]) {
		add(wire.AddOns, wire.SpecResyncRequest, a.holdings(wire.AddOns).SpecResync())
	}
	for _, addOn := range a.addOns.unsent(!objects.ClusterUnknown(a.cluster), now) {
		event := wire.Event{Kind: wire.AddOns, Action: wire.StatusUpdate, ResourceID: string(addOn.UID), ResourceVersion: addOn.ResourceVersion}
		wants = append(wants, want{event.ResourceID, event, addOn})
	}
	return wants
}

// report returns our status, with the hub's values for what we do not know.
func (a *Agent) report() *clusterv1.ManagedCluster {
	status, held := a.status, a.cluster.Status
	status.Version = cmp.Or(status.Version, held.Version)
	if status.Capacity == nil {
		status.Capacity = held.Capacity
	}
	if status.Allocatable == nil {
		status.Allocatable = held.Allocatable
	}
	if status.ClusterClaims == nil {
		status.ClusterClaims = held.ClusterClaims
	}
	return &clusterv1.ManagedCluster{TypeMeta: a.request.TypeMeta, ObjectMeta: metav1.ObjectMeta{Name: a.cluster.Name, UID: a.cluster.UID}, Status: status}
}

func (a *Agent) holdings(kind wire.Kind) wire.Holdings {
	held := wire.Holdings{}
	if kind == wire.AddOns {
		for _, entry := range a.addOns.byName {
			held[string(entry.hub.UID)] = entry.hub.ResourceVersion
		}
	} else if a.cluster != nil {
		held[string(a.cluster.UID)] = a.cluster.ResourceVersion
	}
	return held
}
