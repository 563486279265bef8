package delivery_test

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/delivery"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/simedge"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

var (
	schedules = flag.Uint64("schedules", 1000, "number of random schedules for the model test")
	firstSeed = flag.Uint64("seed", 1, "seed of the first schedule")
)

const (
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
	restored                  bool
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
	s.network = network{
		loss: pick(s, 0, 0.1, 0.4), duplication: pick(s, 0, 0.2), hints: pick(s, true, false), wild: pick(s, false, false, true),
		delay: pick(s, 10*time.Millisecond, time.Second, 10*time.Second),
	}
	s.templateLag = pick(s, 0, 20*time.Millisecond, 5*time.Second)
	s.watchOrder()
	busiest := pick(s, "a", site)
	s.log("network: %+v", s.network)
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
	s.agent.Connect()
	s.run(time.Second) // its request may still be lost
	s.loss, s.duplication, s.delay = 0, 0, 10*time.Millisecond
	s.run(10 * time.Minute)
	if s.wild { // an overtaken spec can put old labels back without changing the status, which only a full audit sees
		s.edge.Audit(true, s.now)
		s.run(time.Minute)
	}
	if err := s.checkConverged(); err != nil {
		return err
	}
	s.edge.Audit(true, s.now)
	s.run(strayGrace + 2*time.Minute)
	return s.checkAtRest()
}

func pick[T any](s *schedule, choices ...T) T { return choices[s.rand.IntN(len(choices))] }

func (s *schedule) use(name string) {
	work := s.hub[name]
	switch action := s.rand.IntN(10); {
	case name == job:
		s.useJob(work)
	case work == nil:
		s.log("user creates %s", name)
		s.create(name, pick(s, "", "", orphan))
	case work.Terminating():
		if action < 4 {
			s.log("user strips the finalizer of %s", work.UID)
			s.stripped[work.UID], s.leftovers[name] = true, true
			s.edit(name, func(work *work.Work) { work.Finalizers = nil })
		}
	case action < 4:
		extra := pick(s, "", "", orphan)
		if s.truth(work).Orphans() {
			extra = orphan
		}
		s.log("user edits %s%s", work.UID, extra)
		s.update(name, extra)
	case action < 6:
		s.relabel(name)
	default:
		s.log("user deletes %s", work.UID)
		s.deleted[work.UID], s.keep[work.UID] = true, s.truth(work).Orphans()
		s.leftovers[name] = s.leftovers[name] || s.keep[work.UID]
		s.delete(name)
	}
}

func (s *schedule) relabel(name string) {
	s.log("user relabels %s", name)
	s.edit(name, func(work *work.Work) { work.Labels = map[string]string{"n": strconv.Itoa(s.rand.IntN(1000))} })
}

// useJob runs a job to its end, and cleans it up once the hub knows and no earlier spec is on its way.
func (s *schedule) useJob(work *work.Work) {
	switch id := simedge.ConfigMap("app", job); {
	case work == nil:
		s.create(job, complete)
	case s.restored || !meta.IsStatusConditionTrue(work.Status.Conditions, workv1.WorkComplete),
		slices.ContainsFunc(s.packets, func(p packet) bool { return p.toEdge && p.event.ResourceID == string(work.UID) }):
		s.agent.Finish(id)
	default:
		s.log("the finished job is cleaned up")
		s.agent.Remove(id)
		s.relabel(job)
	}
}

func (s *schedule) fault() {
	switch s.rand.IntN(9) {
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
		s.agent.Connect()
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
}

func (s *schedule) restartAgent() {
	maps.Copy(s.agentForgot, s.deleted)
	s.world.restartAgent()
}

// restore brings the hub back from a backup: with lower generations, and maybe with new UIDs.
func (s *schedule) restore(newUIDs bool) {
	s.log("hub is restored, new UIDs: %t", newUIDs)
	s.edge, s.restored = nil, true
	if newUIDs {
		s.clusterUID = s.newUID()
	}
	for _, name := range s.names() {
		s.edit(name, func(work *work.Work) {
			if work.Terminating() {
				return
			}
			if name != job {
				work.Generation, work.Status = 1, work.Summary{}
			}
			if name == site {
				s.template = &work.Template{Spec: s.template.Spec, ObjectMeta: metav1.ObjectMeta{UID: s.template.UID, Generation: 1}}
				work.Binding = nil
			}
			if newUIDs {
				work.UID, s.leftovers[name] = s.newUID(), true
			}
		})
	}
}

// watchOrder checks what the bridge sends, whatever the network then does with it.
func (s *schedule) watchOrder() {
	deleteSent := map[string]*sentDelete{}
	s.onSend = func(event *wire.Event) {
		uid := work.RealUID(types.UID(event.ResourceID))
		switch {
		case event.Action == wire.StatusResyncRequest:
		case !event.DeletedAt.IsZero():
			deleteSent[event.ResourceID] = &sentDelete{s.edge, s.template}
			if !s.deleted[uid] && !s.restored {
				s.violation = fmt.Errorf("sent a delete for %s, which the user did not delete", uid)
			}
		case deleteSent[event.ResourceID] != nil && !s.restored && !s.wild && !s.policyInDoubt(event, deleteSent[event.ResourceID]):
			s.violation = fmt.Errorf("sent a spec for %s after its delete", uid)
		}
	}
}

// A sentDelete is the bridge that sent a delete, and the template at that time.
type sentDelete struct {
	by       *delivery.Edge
	template *work.Template
}

// policyInDoubt is the one case in which the orphan policy outranks the order: the template
// was edited after the delete, and a restarted bridge cannot know that the delete went out.
func (s *schedule) policyInDoubt(spec *wire.Event, sent *sentDelete) bool {
	ofTemplate, orphans := bytes.Contains(spec.Payload, []byte(site)), bytes.Contains(spec.Payload, []byte("Orphan"))
	return ofTemplate && orphans && sent.template != s.template && sent.by != s.edge
}

func (s *schedule) checkConverged() error {
	for _, name := range s.names() {
		work := s.truth(s.hub[name])
		held, _ := s.agent.Work(name)
		resource, exists := s.agent.Resource(simedge.ConfigMap("app", name))
		switch {
		case work.Terminating():
			return fmt.Errorf("%s is stuck deleting", work.UID)
		case held.UID != work.UID || held.Generation != work.Version || held.Labels["n"] != work.Labels["n"]:
			return fmt.Errorf("the hub has %s v%d %v, and the edge %s v%d %v", work.UID, work.Version, work.Labels, held.UID, held.Generation, held.Labels)
		case work.Status.Refusal != nil:
			return fmt.Errorf("%s still says %s", work.UID, work.Status.Refusal.Reason)
		case name == job:
		case !exists || !bytes.Contains(work.Spec.Payload, resource.Manifest):
			return fmt.Errorf("the edge runs %s for %s, not %s", resource.Manifest, work.UID, work.Spec.Payload)
		case work.Status.Hash != must(wire.StatusHash(held.Status)):
			return fmt.Errorf("the status of %s is stale", work.UID)
		}
	}
	return s.violation
}

func (s *schedule) checkAtRest() error {
	for _, held := range s.agent.Works() {
		if s.hub[held.Name] == nil && !s.restored {
			return fmt.Errorf("the edge still holds the stray %s", held.UID)
		}
	}
	for _, resource := range s.agent.Resources() {
		if name := resource.ID.Name; s.hub[name] == nil && !s.leftovers[name] && !s.restored && !s.wild {
			return fmt.Errorf("the resource of %s outlived its work", name)
		}
	}
	// No sender can keep an agent safe from a delete that arrives long after its successor.
	for _, incident := range s.agent.History() {
		by := work.RealUID(types.UID(incident.ByUID))
		asked := incident.Cause == simedge.Deleted && s.deleted[by] && (!s.keep[by] || s.stripped[by])
		victimDeleted := s.deleted[work.RealUID(types.UID(incident.WorkUID))] || s.restored
		untraceable := s.agentForgot[by] && s.bridgeForgot[by]
		if (!asked || !victimDeleted && !untraceable) && !s.wild {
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
