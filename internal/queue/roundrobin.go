package queue

import (
	"sync"
	"time"
)

// perCluster is the most keys of one cluster that are handled at once. With all
// workers on a flooding cluster, the hub would be slow for every other.
const perCluster = 4

// roundRobin is a workqueue's storage: first in, first out within a cluster,
// and one key from each cluster in turn.
type roundRobin struct {
	mu    sync.Mutex
	lines map[string]*line // the clusters with keys that wait or are being handled
	turns []*line          // each eligible line, once
	depth int
}

type line struct {
	cluster string
	waiting []waiting
	active  int
}

type waiting struct {
	name  string
	since time.Time
}

func (l *line) eligible() bool { return len(l.waiting) > 0 && l.active < perCluster }

func newRoundRobin() *roundRobin { return &roundRobin{lines: map[string]*line{}} }

func (r *roundRobin) Touch(Key) {}

// Len is zero if nothing can be popped now, which makes the workqueue's workers wait.
func (r *roundRobin) Len() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.turns)
}

func (r *roundRobin) Push(key Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.lines[key.Cluster]
	if l == nil {
		l = &line{cluster: key.Cluster}
		r.lines[key.Cluster] = l
	}
	if l.waiting = append(l.waiting, waiting{key.Name, time.Now()}); len(l.waiting) == 1 && l.eligible() {
		r.turns = append(r.turns, l)
	}
	r.depth++
}

func (r *roundRobin) Pop() Key {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.turns[0]
	key := Key{l.cluster, l.waiting[0].name}
	r.turns, l.waiting = r.turns[1:], l.waiting[1:]
	if l.active++; l.eligible() {
		r.turns = append(r.turns, l)
	}
	r.depth--
	return key
}

// done ends the handling of a key. No worker needs waking for the place that it frees: the caller is about to ask for one.
func (r *roundRobin) done(key Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.lines[key.Cluster]
	switch l.active--; {
	case l.active == perCluster-1 && l.eligible():
		r.turns = append(r.turns, l)
	case l.active == 0 && len(l.waiting) == 0:
		delete(r.lines, key.Cluster)
	}
}

func (r *roundRobin) waiting() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.depth
}

func (r *roundRobin) oldest() (age time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.lines {
		if len(l.waiting) > 0 {
			age = max(age, time.Since(l.waiting[0].since))
		}
	}
	return age
}
