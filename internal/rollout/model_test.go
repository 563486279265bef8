package rollout_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

var schedules = flag.Int("schedules", 300, "how many random rollouts to run")

// A site is a simulated cluster. The hub keeps its pin and its verdict, and the bridge its turn and what it knows of the link.
type site struct {
	name, group string
	stored      *v1alpha1.Pin
	shown       string // the revision that the hub has a status of
	outcome     rollout.Outcome
	turn        *v1alpha1.Pin
	link        rollout.Link

	down bool
	runs string
	// excused is true if it went offline with a revision and no verdict on it. Nobody can tell that from a cluster that never got it.
	excused bool
}

// A world is the real planner and a fleet, on a virtual clock.
type world struct {
	random  *rand.Rand
	now     time.Time
	intent  rollout.Intent
	record  rollout.Record
	planner rollout.Planner
	sites   []*site

	bad     map[string]bool // revisions that fail, or if false never become ready
	reached map[string]map[*site]bool
}

func newWorld(seed uint64, groups []string, strategy rollout.Strategy) *world {
	first := v1alpha1.Revision{ID: "first", Generation: 1}
	w := &world{
		random: rand.New(rand.NewPCG(seed, 1)), now: time.Unix(1e9, 0), intent: rollout.Intent{Head: first, Strategy: strategy},
		bad: map[string]bool{}, reached: map[string]map[*site]bool{},
	}
	w.record.Base = first
	for i, group := range groups {
		w.sites = append(w.sites, &site{name: fmt.Sprintf("c%02d", i), group: group, runs: "first", shown: "first", outcome: rollout.Succeeded})
	}
	w.run(strategy.Soak+2*time.Second, 0)
	return w
}

func (w *world) edit(id string) {
	w.intent.Head, w.intent.Undone = v1alpha1.Revision{ID: id, Generation: w.intent.Head.Generation + 1}, false
	w.reached[id] = map[*site]bool{}
}

func (w *world) offered(s *site) (v1alpha1.Revision, *v1alpha1.Pin) {
	for _, pin := range []*v1alpha1.Pin{s.turn, s.stored} {
		if pin != nil {
			return pin.Revision, pin
		}
	}
	return w.record.Base, nil
}

func (w *world) plan() {
	var members []rollout.Member
	for _, s := range w.sites {
		m := rollout.Member{Key: rollout.Key{Cluster: s.name}, Group: s.group, Link: s.link, PinStored: s.turn == nil}
		if m.Has, m.Pin = w.offered(s); m.Has.ID == s.shown {
			m.Shown, m.Outcome = true, s.outcome
		}
		members = append(members, m)
	}
	step := w.planner.Next(w.intent, w.record.History, members, w.now)
	stored, _ := json.Marshal(step.Record)
	if w.record = (rollout.Record{}); json.Unmarshal(stored, &w.record) != nil {
		panic("the record cannot be read back")
	}
	for _, s := range w.sites {
		if pin := step.Pins[rollout.Key{Cluster: s.name}]; pin != nil {
			s.turn = pin
		}
	}
}

func (w *world) restart() {
	w.planner = rollout.Planner{}
	for _, s := range w.sites {
		s.turn, s.link = nil, rollout.Unheard
	}
}

// advance takes one of the steps that are open to a site, so that a fault can come between any two.
func (w *world) advance(s *site) {
	revision, pin := w.offered(s)
	fails, bad := w.bad[s.runs]
	switch {
	case s.turn != nil:
		s.stored, s.turn = s.turn, nil
	case s.down:
		s.link = rollout.Offline
	case s.link != rollout.Online:
		s.link = rollout.Online
	case s.runs != revision.ID && (pin == nil || !pin.Suspended):
		if s.runs, s.excused = revision.ID, false; w.reached[s.runs] != nil {
			w.reached[s.runs][s] = true
		}
	case s.runs != revision.ID:
	case s.shown != s.runs:
		s.shown, s.outcome = s.runs, rollout.Undecided
	case !bad:
		s.outcome = rollout.Succeeded
	case fails:
		s.outcome = rollout.Failed
	}
}

// run lets time pass. faults is the chance of one in each second.
func (w *world) run(d time.Duration, faults float64) {
	for end := w.now.Add(d); w.now.Before(end); w.now = w.now.Add(time.Second) {
		w.plan()
		if w.random.Float64() < faults/5 {
			w.restart()
		} else if w.random.Float64() < faults {
			s := w.sites[w.random.IntN(len(w.sites))]
			s.down = !s.down
			s.excused = s.excused || s.down && (s.shown != s.runs || s.outcome == rollout.Undecided)
		}
		for _, s := range w.sites {
			if faults == 0 || w.random.IntN(2) == 0 {
				w.advance(s)
			}
		}
	}
}

func (w *world) heal() {
	for _, s := range w.sites {
		s.down = false
	}
	w.run(time.Duration(len(w.sites))*(w.intent.Strategy.Soak+10*time.Second), 0)
}

func (w *world) running(id string) (count int) {
	for _, s := range w.sites {
		if s.runs == id {
			count++
		}
	}
	return count
}

// randomWorld also returns how many clusters its strategy lets a revision reach that works on none.
func randomWorld(seed uint64) (w *world, limit int) {
	random := rand.New(rand.NewPCG(seed, 2))
	window, budget, groups := 1+random.IntN(3), random.IntN(3), make([]string, 12+random.IntN(12))
	const groupSize = 3
	for i := range groups {
		groups[i] = fmt.Sprint("g", i/groupSize)
	}
	strategy := rollout.Strategy{
		Pace: rollout.Sliding, Concurrency: rollout.Amount{Value: window}, MaxFailures: rollout.Amount{Value: budget},
		Soak: time.Duration(random.IntN(2)) * 5 * time.Second, Deadline: time.Duration(random.IntN(2)) * time.Minute,
	}
	limit = window + budget
	if random.IntN(3) == 0 { // a group may pass with all but one of its clusters offline, and that one failed within the budget
		strategy.Pace, strategy.MaxFailures, limit = rollout.ByGroup, rollout.Amount{}, groupSize
	}
	if random.IntN(2) == 0 {
		strategy.Mandatory = []clusterv1alpha1.MandatoryDecisionGroup{{GroupName: "g2"}}
		limit = min(limit, groupSize)
	}
	return newWorld(seed, groups, strategy), limit
}

func TestABadRevisionStaysWithinItsLimitAndAGoodOneReachesAll(t *testing.T) {
	for seed := range uint64(*schedules) { //nolint:gosec // a count
		w, limit := randomWorld(seed)
		requireWithinLimit := func(id string) {
			t.Helper()
			counted := 0
			for s := range w.reached[id] {
				if !s.excused && s.runs == id {
					counted++
				}
			}
			if counted > limit {
				t.Fatalf("seed %d: revision %s has reached %d clusters, and may reach %d: %+v", seed, id, counted, limit, w.record)
			}
		}
		requireOnAll := func(id string, phase rollout.Phase) {
			t.Helper()
			if w.heal(); w.running(id) != len(w.sites) || w.record.Phase != phase {
				t.Fatalf("seed %d: revision %s runs on %d of %d clusters: %+v", seed, id, w.running(id), len(w.sites), w.record)
			}
		}

		w.bad["bad"] = w.random.IntN(3) > 0
		w.edit("bad")
		for range 200 {
			w.run(time.Second, 0.3)
			requireWithinLimit("bad")
		}
		w.heal()
		if requireWithinLimit("bad"); w.record.Phase == rollout.PhaseComplete || w.record.LastGood().ID != "first" {
			t.Fatalf("seed %d: the bad revision passed: %+v", seed, w.record)
		}
		if w.random.IntN(2) == 0 {
			w.intent.Undone = true
			w.run(20*time.Second, 0.3)
			requireOnAll("first", rollout.PhaseUndone)
		}
		w.edit("good")
		w.intent.Strategy.Deadline = 0 // it would rightly stop for a cluster that was slow through no fault of its own
		w.run(100*time.Second, 0.3)
		requireOnAll("good", rollout.PhaseComplete)
	}
}
