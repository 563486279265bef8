package simedge

import (
	"container/heap"
	"time"
)

// A step is one pass of one of the stock agent's controllers.
type step int

const (
	adopt    step = iota // add the agent's finalizer
	apply                // apply the manifests and set Applied
	observe              // set Available and Complete
	finalize             // start a delete, and drop the finalizer when it is done
	collect              // remove an applied work's resources
	sweep                // send Deleted and forget the work
	evict                // remove an applied work that nobody has claimed
)

type task struct {
	step step
	key  appliedKey
}

// The stock agent polls. Here a task is scheduled only when a poll could find
// something, so an idle agent costs nothing however far its time is advanced.
type agenda struct {
	entries entries
	due     map[task]time.Time // as in a workqueue, a task waits once, for its earliest time
	count   int
}

type entry struct {
	task
	at    time.Time
	order int
}

type entries []entry

func (e entries) Len() int      { return len(e) }
func (e entries) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *entries) Push(x any)   { *e = append(*e, x.(entry)) }

func (e entries) Less(i, j int) bool {
	return e[i].at.Before(e[j].at) || e[i].at.Equal(e[j].at) && e[i].order < e[j].order
}

func (e *entries) Pop() any {
	*e = (*e)[:len(*e)-1]
	return nil
}

func (a *Agent) schedule(delay time.Duration, t task) {
	at := a.now.Add(delay)
	if due, waiting := a.agenda.due[t]; waiting && !due.After(at) {
		return
	}
	if a.agenda.due == nil {
		a.agenda.due = map[task]time.Time{}
	}
	a.agenda.due[t] = at
	a.agenda.count++
	heap.Push(&a.agenda.entries, entry{t, at, a.agenda.count})
}

func (a *Agent) after(delay time.Duration, s step, name string) {
	a.schedule(delay, task{s, a.keyOf(name)})
}

// Next returns when the agent next acts by itself, or false if it is idle.
func (a *Agent) Next() (time.Time, bool) {
	for len(a.agenda.entries) > 0 {
		first := a.agenda.entries[0]
		if a.agenda.due[first.task].Equal(first.at) {
			return first.at, true
		}
		heap.Pop(&a.agenda.entries) // it was moved to an earlier time
	}
	return time.Time{}, false
}

// Advance moves time forward to now, and does everything that falls due on the way.
func (a *Agent) Advance(now time.Time) {
	for at, ok := a.Next(); ok && !at.After(now); at, ok = a.Next() {
		t := a.agenda.entries[0].task
		heap.Pop(&a.agenda.entries)
		delete(a.agenda.due, t)
		a.now = at
		if !a.run(t) {
			a.parked = append(a.parked, t)
		}
	}
	if now.After(a.now) {
		a.now = now
	}
}

// run reports false if the task could not publish.
func (a *Agent) run(t task) bool {
	switch w := a.works[t.key.name]; {
	case t.step == collect:
		a.collect(t.key)
	case t.step == evict:
		a.evict(t.key)
	case w == nil:
	case t.step == adopt:
		a.adopt(w)
	case t.step == apply:
		return a.apply(w)
	case t.step == observe:
		return a.observe(w)
	case t.step == finalize:
		return a.finalize(w)
	case t.step == sweep:
		return a.sweep(w)
	}
	return true
}
