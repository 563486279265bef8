package delivery_test

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/delivery"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/simedge"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

var (
	schedules = flag.Uint64("schedules", 1000, "number of random schedules for the model test")
	firstSeed = flag.Uint64("seed", 1, "seed of the first schedule")
)

const (
	fullAuditInterval = 13 * auditInterval

	orphan   = `,"deleteOption":{"propagationPolicy":"Orphan"}`
	job      = "job"
	complete = `,"manifestConfigs":[{"resourceIdentifier":{"resource":"configmaps","namespace":"app","name":"job"},` +
		`"conditionRules":[{"condition":"Complete","type":"WellKnownConditions"}]}]`
)

// TestRandomSchedulesConvergeAndLoseNothing plays users and faults against one
// edge, lets the faults end, and compares hub and edge.
func TestRandomSchedulesConvergeAndLoseNothing(t *testing.T) {
	failures := 0
	for seed := *firstSeed; seed < *firstSeed+*schedules && failures < 5; seed++ {
		if err := play(seed, nil); err != nil {
			if failures++; failures == 1 {
				_ = play(seed, t.Logf)
			}
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}

// A schedule is a world, and what its user has asked for.
type schedule struct {
	*world
	deleted  map[types.UID]bool // by the user
	keep     map[types.UID]bool // deleted with an orphan policy
	stripped map[types.UID]bool
	// A delete that both the agent and the bridge have forgotten can still be under way on the edge.
	agentForgot, bridgeForgot map[types.UID]bool
	leftovers                 map[string]bool // names whose resource may outlive their works
	neighbour                 *neighbour
	restored, pruning         bool
	earlier                   *work.Work // the work a before its last edit
	violation                 error
}

func play(seed uint64, logf func(string, ...any)) error {
	type uids = map[types.UID]bool
	s := &schedule{deleted: uids{}, keep: uids{}, stripped: uids{}, agentForgot: uids{}, bridgeForgot: uids{}, leftovers: map[string]bool{}}
	s.world = newWorld(seed, func(format string, args ...any) {
		if logf != nil && s.world != nil {
			logf("%s %s", s.now.Format("15:04:05.000"), fmt.Sprintf(format, args...))
		}
	})
	s.neighbour = &neighbour{world: s.world}
	s.onReceive = s.neighbour.overhear
	s.loss, s.duplication, s.delay = pick(s, 0, 0.1, 0.4), pick(s, 0, 0.2), pick(s, 10*time.Millisecond, time.Second, 10*time.Second)
	s.hints, s.wild = pick(s, true, false), pick(s, false, false, true)
	s.watchLag, s.strayGrace = pick(s, 0, 20*time.Millisecond, 5*time.Second), pick(s, 0, strayGrace)
	s.startBridge()
	s.templateLag = pick(s, 0, 20*time.Millisecond, 5*time.Second)
	s.watchOrder()
	busiest := pick(s, "a", site, contested)
	s.log("network: %+v; watch lag: %s", s.network, s.watchLag)
	for range 5 + s.rand.IntN(25) {
		if s.rand.IntN(3) == 0 {
			s.fault()
		} else {
			s.use(pick(s, busiest, busiest, "b", job))
		}
		s.run(pick(s, 0, 5*time.Millisecond, 50*time.Millisecond, time.Second, 3*time.Second, 20*time.Second))
	}

	s.log("the faults end")
	if s.edge == nil {
		s.startBridge()
	}
	s.connectAgent()
	s.neighbour.delete()
	s.run(time.Second) // its request, and the neighbour's Deleted, may still be lost
	s.loss, s.duplication, s.delay = 0, 0, 10*time.Millisecond
	s.run(10 * time.Minute)
	if s.wild { // an overtaken spec can put old labels back without changing the status, which only a full audit sees
		s.run(fullAuditInterval)
	}
	if err := s.checkConverged(); err != nil {
		return err
	}
	s.startBridge() // its survey finds every stray
	s.run(time.Minute)
	if s.strayGrace == 0 {
		s.pruning = true
		for _, stray := range s.edge.Strays() {
			s.deleted[realUID(stray.UID)], s.keep[realUID(stray.UID)] = true, false
		}
		s.edge.Prune(s.edge.Strays(), s.now)
	}
	s.run(strayGrace + 2*time.Minute)
	return s.checkAtRest()
}

func pick[T any](s *schedule, choices ...T) T { return choices[s.rand.IntN(len(choices))] }

func (s *schedule) use(name string) {
	object := s.hub[name]
	switch action := s.rand.IntN(10); {
	case name == job:
		s.useJob(object)
	case name == contested && object == nil && s.neighbour.uid == "" && action < 7:
		s.neighbour.create()
	case name == contested && s.neighbour.holds() && action < 2:
		s.neighbour.delete()
	case object == nil:
		s.log("user creates %s", name)
		s.create(name, pick(s, "", "", orphan))
	case object.Terminating() && action >= 8 && !s.keep[object.UID] && object.DeleteSent:
		s.log("user gives %s an orphan policy too late", object.UID)
		s.update(name, orphan)
	case object.Terminating():
		if action < 4 {
			s.log("user strips the finalizer of %s", object.UID)
			s.stripped[object.UID], s.leftovers[name] = true, true
			s.edit(name, func(object *work.Work) { object.Finalizers = nil })
		}
	case action < 4:
		extra := pick(s, "", "", orphan)
		if s.truth(object).Orphans() {
			extra = orphan
		}
		s.log("user edits %s%s", object.UID, extra)
		if name == "a" && object.Finalized() {
			s.earlier = object
		}
		s.update(name, extra)
	case action < 6:
		s.relabel(name)
	default:
		s.log("user deletes %s", object.UID)
		s.deleted[object.UID], s.keep[object.UID] = true, s.truth(object).Orphans()
		s.leftovers[name] = s.leftovers[name] || s.keep[object.UID]
		s.delete(name)
	}
}

func (s *schedule) relabel(name string) {
	s.log("user relabels %s", name)
	s.edit(name, func(object *work.Work) { object.Labels = map[string]string{"n": strconv.Itoa(s.rand.IntN(1000))} })
}

// useJob runs a job to its end, and cleans it up once the hub knows and no earlier spec is on its way.
func (s *schedule) useJob(object *work.Work) {
	switch id := simedge.ConfigMap("app", job); {
	case object == nil:
		s.create(job, complete)
	case s.restored || !meta.IsStatusConditionTrue(object.Status.Conditions, workv1.WorkComplete),
		slices.ContainsFunc(s.packets, func(p packet) bool { return p.toEdge && p.event.ResourceID == string(object.UID) }):
		s.agent.Finish(id)
	default:
		s.log("the finished job is cleaned up")
		s.agent.Remove(id)
		s.relabel(job)
	}
}

func (s *schedule) fault() {
	switch s.rand.IntN(12) {
	case 0:
		s.log("bridge dies")
		s.edge = nil
	case 1, 2:
		s.log("bridge restarts")
		s.startBridge()
	case 3:
		s.log("agent restarts with its clock set back")
		s.agent.ShiftClock(-time.Hour)
		s.restartAgent()
	case 4:
		s.log("agent restarts")
		s.restartAgent()
	case 5:
		s.log("agent disconnects")
		s.hangUp()
	case 6:
		s.log("agent connects")
		s.connectAgent()
	case 8:
		s.log("the link stalls")
		s.stalledUntil = s.now.Add(pick(s, 5*time.Second, 22*time.Second, time.Minute))
	case 9:
		if s.edge != nil {
			s.log("bridge reconnects")
			s.reconnectBridge()
		}
	case 10:
		s.putCacheBack()
	case 7:
		s.agent.SetFeedback(pick(s, "a", "b", site), "n", strconv.Itoa(s.rand.IntN(1000)))
	default:
		if s.rand.IntN(3) == 0 {
			s.restore(pick(s, true, false))
		}
	}
}

func (s *schedule) startBridge() {
	maps.Copy(s.bridgeForgot, s.stripped)
	s.world.startBridge()
	held := s.hub[contested]
	s.neighbour.heard = s.neighbour.heard && held != nil && held.Status.Refusal != nil && held.Status.Refusal.Reason == v1alpha1.ReasonNameConflict
}

func (s *schedule) connectAgent() {
	s.agent.Connect()
	s.neighbour.resend()
}

// putCacheBack shows the bridge an older generation, as a slow list would, until the watch catches up.
func (s *schedule) putCacheBack() {
	cached := s.cache["a"]
	if s.edge == nil || cached == nil || cached != s.hub["a"] || cached.Terminating() || s.earlier == nil || s.earlier.UID != cached.UID || s.restored {
		return
	}
	s.log("the cache goes back to generation %d of %s", s.earlier.Generation, cached.UID)
	s.learn(s.earlier)
	s.watched = append(s.watched, watchEvent{at: s.now.Add(s.watchLag + time.Second), object: cached})
}

func (s *schedule) restartAgent() {
	maps.Copy(s.agentForgot, s.deleted)
	s.neighbour.holds()
	s.world.restartAgent()
	s.neighbour.resend()
}

// restore brings the hub back from a backup: with lower generations, and maybe with new UIDs.
func (s *schedule) restore(newUIDs bool) {
	s.log("hub is restored, new UIDs: %t", newUIDs)
	s.edge, s.restored = nil, true
	if newUIDs {
		s.clusterUID = s.newUID()
	}
	for _, name := range s.names() {
		s.edit(name, func(object *work.Work) {
			if object.Terminating() {
				return
			}
			if name != job {
				object.Generation, object.Status = 1, work.Summary{}
			}
			if name == site {
				s.template = &work.Template{Spec: s.template.Spec, ObjectMeta: metav1.ObjectMeta{UID: s.template.UID, Generation: 1}}
				s.template.Rollout.Head.Generation, object.Binding = 1, nil
			}
			if newUIDs {
				object.UID, s.leftovers[name] = s.newUID(), true
			}
		})
	}
}

// watchOrder checks what the bridge sends, whatever the network then does with it.
func (s *schedule) watchOrder() {
	deleteSent := map[string]bool{}
	s.onSend = func(message delivery.Message, event *wire.Event) {
		uid := realUID(event.ResourceID)
		switch {
		case message.Type == delivery.StatusRequest || message.Type == delivery.LinkCheck:
		case message.Offer.Name == contested && s.neighbour.knownToBridge():
			s.violation = fmt.Errorf("sent a %s for %s over the neighbour's work", message.Type, uid)
		case message.Type == delivery.Delete:
			deleteSent[event.ResourceID] = true
			if !s.deleted[uid] && !s.restored {
				s.violation = fmt.Errorf("sent a delete for %s, which the user did not delete", uid)
			} else if s.hub[message.Offer.Name] == nil && message.Reason != delivery.UserDeleted && s.strayGrace == 0 && !s.pruning {
				s.violation = fmt.Errorf("deleted the stray %s unasked", uid)
			}
		case s.restored:
		case deleteSent[event.ResourceID]:
			s.violation = fmt.Errorf("sent a spec for %s after its delete", uid)
		case event.ResourceID == string(uid) && event.ResourceVersion == "0" || message.Reason == delivery.HubRestored:
			s.violation = fmt.Errorf("rolled %s back, although the hub was never restored", uid)
		}
	}
}

func realUID(uid string) types.UID { return types.UID(strings.TrimPrefix(uid, "reset-")) }

func (s *schedule) checkConverged() error {
	for _, name := range s.names() {
		object := s.truth(s.hub[name])
		held, _ := s.agent.Work(name)
		resource, exists := s.agent.Resource(simedge.ConfigMap("app", name))
		switch {
		case object.Terminating():
			return fmt.Errorf("%s is stuck deleting", object.UID)
		case held.UID != object.UID || held.Generation != object.Version || held.Labels["n"] != object.Labels["n"]:
			return fmt.Errorf("the hub has %s v%d %v, and the edge %s v%d %v", object.UID, object.Version, object.Labels, held.UID, held.Generation, held.Labels)
		case object.Status.Refusal != nil:
			return fmt.Errorf("%s still says %s", object.UID, object.Status.Refusal.Reason)
		case name == job:
		case !exists || !bytes.Contains(object.Spec.Payload, resource.Manifest):
			return fmt.Errorf("the edge runs %s for %s, not %s", resource.Manifest, object.UID, object.Spec.Payload)
		case object.Status.Hash != must(wire.StatusHash(held.Status)):
			return fmt.Errorf("the status of %s is stale", object.UID)
		}
	}
	return s.violation
}

func (s *schedule) checkAtRest() error {
	for _, held := range s.agent.Works() {
		if s.hub[held.Name] == nil && (s.pruning || !s.restored) {
			return fmt.Errorf("the edge still holds the stray %s", held.UID)
		}
	}
	for _, resource := range s.agent.Resources() {
		if name := resource.ID.Name; name != "theirs" && s.hub[name] == nil && !s.leftovers[name] && !s.restored && !s.overtaken[name] {
			return fmt.Errorf("the resource of %s outlived its work", name)
		}
	}
	for _, incident := range s.agent.History() {
		if !s.explains(incident) {
			return fmt.Errorf("the user did not ask for this: %v", incident)
		}
	}
	if err := s.checkConverged(); err != nil {
		return err
	}
	specs, deletes, writes := s.sent[delivery.Spec], s.sent[delivery.Delete], s.writes
	s.run(2 * auditInterval)
	if s.sent[delivery.Spec] != specs || s.sent[delivery.Delete] != deletes || s.writes != writes {
		return fmt.Errorf("at rest there were %d specs, %d deletes and %d hub writes", s.sent[delivery.Spec]-specs, s.sent[delivery.Delete]-deletes, s.writes-writes)
	}
	return nil
}

// explains reports whether the user asked for a loss, or no sender could have kept the stock agent from it.
func (s *schedule) explains(incident simedge.Incident) bool {
	by, victim := realUID(incident.ByUID), realUID(incident.WorkUID)
	switch {
	case strings.HasPrefix(string(by), "their-") || strings.HasPrefix(string(victim), "their-"):
		return true // watchOrder judges what we send under that name
	case s.overtaken[incident.Work]:
		return s.deleted[by] || incident.Cause == simedge.Rerun // the agent obeys a late message as it would a new one
	case incident.Cause != simedge.Deleted || !s.deleted[by] || s.keep[by] && !s.stripped[by]:
		return false
	default:
		return s.deleted[victim] || s.restored || s.agentForgot[by] && s.bridgeForgot[by]
	}
}
