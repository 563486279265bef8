package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

const (
	keptGood  = 3
	keptTried = 5
	// returnGrace is how long a suspended cluster that is back has to show that it got the revision after all.
	// To send it the earlier one then would delete whatever the new one had added.
	returnGrace = time.Minute
)

// A Planner steers one template on one source's clusters. The zero value is ready to use.
type Planner struct {
	target string
	clocks map[Key]clock
}

// A Step is what to do next. The record must be stored before the pins take effect.
type Step struct {
	Record Record
	Pins   map[Key]*v1alpha1.Pin
	// Again, if set, is when time alone calls for another step.
	Again time.Time
}

// A round is the making of one step.
type round struct {
	Step
	intent  Intent
	now     time.Time
	target  v1alpha1.Revision
	proven  bool   // the target is the last good revision
	refusal string // why nothing may change, if so
}

// Next decides which clusters get their turn now. It may change members.
func (p *Planner) Next(intent Intent, history History, members []Member, now time.Time) Step {
	r := &round{Step: Step{Pins: map[Key]*v1alpha1.Pin{}}, intent: intent, now: now}
	r.chooseTarget(history)
	if p.target != r.target.ID {
		*p = Planner{target: r.target.ID}
	}

	stages, stageOf := intent.Strategy.stages(members)
	clocks, behind := make(map[Key]clock, len(members)), false
	for i := range members {
		m := &members[i]
		if intent.Staged() {
			r.tend(m, p.clocks[m.Key])
		}
		clock, due := r.judge(m, p.clocks[m.Key])
		r.lookAgain(due)
		clocks[m.Key], behind = clock, behind || m.Has.ID != r.target.ID || m.suspended()
		stageOf[m.Group].add(m, clock.standing)
		r.Record.Counts.add(clock.standing)
	}
	p.clocks = clocks

	r.Record.Phase, r.Record.Why = r.advance(stages, behind && intent.Staged())
	// With no strategy, a few clusters that never work must not leave an undo with only an ancient revision to go back to.
	counts := r.Record.Counts
	if !r.proven && r.refusal == "" && (r.Record.Phase == PhaseComplete && counts.Succeeded > 0 ||
		intent.Strategy.Pace == AtOnce && 2*counts.Succeeded > counts.Total()-counts.Offline) {
		r.Record.Good = keepLast(append(without(r.Record.Good, r.target), r.target), keptGood)
		r.Record.Tried = slices.DeleteFunc(slices.Clone(r.Record.Tried), func(id string) bool { return id == r.target.ID })
		r.lookAgain(now)
	}
	return r.Step
}

func keepLast[T any](list []T, count int) []T { return list[max(len(list)-count, 0):] }

func (r *round) lookAgain(at time.Time) {
	if !at.IsZero() && (r.Again.IsZero() || at.Before(r.Again)) {
		r.Again = at
	}
}

func (r *round) chooseTarget(history History) {
	head := r.intent.Head
	history.UID, history.Staged, r.target = r.intent.UID, r.intent.Staged(), head
	if r.refusal = r.intent.Unsendable; r.intent.Problem != "" {
		r.refusal = refusal(r.intent.Problem)
	}
	if earlier := history.Before(head); r.intent.Undone && earlier.ID != "" {
		history.Good, r.target = without(history.Good, head), earlier
	} else if r.intent.Undone {
		r.refusal = cmp.Or(r.refusal, refusal("the revision is undone, and no earlier one has succeeded: edit the template, or remove the annotation "+v1alpha1.UndoAnnotation))
	}
	if history.LastGood().ID != head.ID && !slices.Contains(history.Tried, head.ID) && r.refusal == "" {
		history.Tried = keepLast(append(slices.Clip(history.Tried), head.ID), keptTried)
	}
	r.proven = history.LastGood().ID == r.target.ID
	r.Record = Record{History: history, Progress: Progress{Intent: r.intent.Digest(), Target: r.target}}
}

// suspect reports whether a member has a revision that has not been shown to work.
func (r *round) suspect(m *Member) bool { return slices.Contains(r.Record.Tried, m.Has.ID) }

// tend makes the changes to a member's pin that need no turn.
func (r *round) tend(m *Member, last clock) {
	switch {
	case r.proven && m.Has.ID != r.target.ID && r.suspect(m) && r.refusal == "" && (r.intent.Undone || !r.intent.Paused):
		r.admit(m) // an undo, or an edit that amounts to one
	case m.Pin == nil:
	case m.suspended() == m.Shown && (m.Shown || m.Link == Offline && r.suspect(m) && m.Pin.Previous.ID != m.Has.ID):
		// It must not get an unproven revision whenever it returns, unless it turns out to have it.
		toggled := *m.Pin
		toggled.Suspended = !m.Shown
		r.pin(m, &toggled)
	case m.suspended() && m.Link == Online && last.standing == waiting:
		earlier := cmp.Or(m.Pin.Previous, r.Record.LastGood())
		if due := last.since.Add(returnGrace); r.now.Before(due) {
			r.lookAgain(due)
		} else if earlier.ID != "" { // an agent that has restarted needs to be sent something
			r.pin(m, &v1alpha1.Pin{Revision: earlier, Previous: earlier})
		}
	case m.suspended() && m.Link == Online:
		r.lookAgain(r.now.Add(returnGrace))
	}
}

func (r *round) pin(m *Member, pin *v1alpha1.Pin) {
	if pin.ID != m.Has.ID {
		m.Shown, m.Outcome = false, Undecided
	}
	r.Pins[m.Key], m.Has, m.Pin, m.PinStored = pin, pin.Revision, pin, false
}

func (r *round) admit(m *Member) {
	previous := m.Has
	if m.suspended() {
		previous = m.Pin.Previous
	}
	r.pin(m, &v1alpha1.Pin{Revision: r.target, Since: metav1.NewTime(r.now).Rfc3339Copy(), Previous: previous})
}

// advance gives out the turns that are free, and says where the rollout stands. behind is true if any cluster lacks the target.
func (r *round) advance(stages []*stage, behind bool) (Phase, string) {
	if r.refusal != "" {
		return PhaseRefused, r.refusal
	}
	for _, stage := range stages {
		if why := stage.overBudget(); why != "" && behind {
			return PhaseStopped, why
		} else if why != "" {
			return PhaseFailed, why
		}
	}
	counts := r.Record.Counts
	if r.intent.Paused && counts.Waiting > 0 {
		return PhasePaused, "The rollout is paused."
	}
	for _, stage := range stages {
		if stage.busy() {
			r.giveTurns(stage)
			return PhaseProgressing, ""
		} else if why := stage.unproven(); why != "" && !r.proven && counts.Total() > 0 {
			return PhaseWaiting, why
		}
	}
	switch {
	case counts.Succeeded == 0 && counts.Failed > 0:
		return PhaseFailed, "It has failed on every cluster that is online."
	case counts.Succeeded == 0 && counts.Offline > 0:
		return PhaseWaiting, "No cluster is online."
	case r.intent.Undone:
		return PhaseUndone, fmt.Sprintf("Revision %d is undone. Edit the template to roll out another.", r.intent.Head.Generation)
	}
	return PhaseComplete, ""
}

func (r *round) giveTurns(s *stage) {
	room := len(s.waiting)
	if strategy, counts := r.intent.Strategy, r.Record.Counts; strategy.Pace == Sliding {
		room = min(room, strategy.Concurrency.Of(counts.Total())-counts.InProgress)
	} else if counts.InProgress > s.counts.InProgress {
		room = 0 // its clusters were offline at their turn, and a later group is under way
	}
	if room <= 0 || !r.intent.Staged() {
		return
	}
	// A fix goes first to where it is needed.
	urgency := func(m *Member) int {
		switch {
		case !r.suspect(m) || m.suspended():
			return 2
		case m.Outcome != Failed:
			return 1
		}
		return 0
	}
	slices.SortFunc(s.waiting, func(a, b *Member) int {
		return cmp.Or(cmp.Compare(urgency(a), urgency(b)), cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Name, b.Name))
	})
	for _, m := range s.waiting[:room] {
		r.admit(m)
	}
	r.Record.Counts.Waiting -= room
	r.Record.Counts.InProgress += room
	r.lookAgain(r.now) // for their clocks to start
}
