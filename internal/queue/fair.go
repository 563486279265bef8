package queue

import (
	"sync"
	"time"
)

// perCluster is the most keys of one cluster that are handled at once. With all
// workers on a flooding cluster, the hub would be slow for every other.
const perCluster = 4

// A clustered key shares its turns with the other keys of its cluster. Any other key has a turn of its own.
type clustered interface{ ClusterName() string }

// fair is a workqueue in which clusters take turns, and each cluster's keys come first in, first out.
type fair[K comparable] struct {
	mu       sync.Mutex
	eligible sync.Cond // signalled for each line that joins turns
	states   map[K]keyState
	lines    map[any]*line[K] // those with keys that wait or hold a place
	turns    []*line[K]       // each eligible line, once
	waiting  int
	shutDown bool
}

type keyState int

const (
	idle keyState = iota
	queued
	handled
	handledAndQueued // it joins its line when its handler is done
)

type line[K comparable] struct {
	id      any
	waiting []waiting[K]
	places  int // taken by keys that are being handled
}

type waiting[K comparable] struct {
	key   K
	since time.Time
}

func (l *line[K]) eligible() bool { return len(l.waiting) > 0 && l.places < perCluster }

func newFair[K comparable]() *fair[K] {
	f := &fair[K]{states: map[K]keyState{}, lines: map[any]*line[K]{}}
	f.eligible.L = &f.mu
	return f
}

func (f *fair[K]) lineOf(key K) *line[K] {
	id := any(key)
	if key, shares := id.(clustered); shares {
		id = key.ClusterName()
	}
	if f.lines[id] == nil {
		f.lines[id] = &line[K]{id: id}
	}
	return f.lines[id]
}

func (f *fair[K]) giveTurn(l *line[K]) {
	f.turns = append(f.turns, l)
	f.eligible.Signal()
}

func (f *fair[K]) Add(key K) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if state := f.states[key]; state == idle && !f.shutDown {
		f.push(key)
	} else if state == handled {
		f.states[key] = handledAndQueued
	}
}

func (f *fair[K]) push(key K) {
	f.states[key] = queued
	f.waiting++
	l := f.lineOf(key)
	if l.waiting = append(l.waiting, waiting[K]{key, time.Now()}); len(l.waiting) == 1 && l.eligible() {
		f.giveTurn(l)
	}
}

// Get waits for a key whose cluster has a free place. The caller gives that back with leave.
func (f *fair[K]) Get() (key K, shutDown bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for len(f.turns) == 0 && !f.shutDown {
		f.eligible.Wait()
	}
	if f.shutDown {
		return key, true
	}
	l := f.turns[0]
	key = l.waiting[0].key
	f.turns, l.waiting = f.turns[1:], l.waiting[1:]
	if l.places++; l.eligible() {
		f.giveTurn(l)
	}
	f.states[key] = handled
	f.waiting--
	return key, false
}

func (f *fair[K]) leave(key K) {
	f.mu.Lock()
	defer f.mu.Unlock()
	l := f.lineOf(key)
	switch l.places--; {
	case l.places == perCluster-1 && l.eligible():
		f.giveTurn(l)
	case l.places == 0 && len(l.waiting) == 0:
		delete(f.lines, l.id)
	}
}

func (f *fair[K]) Done(key K) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.states[key] == handledAndQueued {
		f.push(key)
	} else {
		delete(f.states, key)
	}
}

// Len returns the number of keys that wait, whether or not their cluster has a free place.
func (f *fair[K]) Len() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.waiting
}

func (f *fair[K]) ShutDown() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.shutDown = true
	f.eligible.Broadcast()
}

// ShutDownWithDrain has nothing to wait for, since Run waits for its own workers.
func (f *fair[K]) ShutDownWithDrain() { f.ShutDown() }

func (f *fair[K]) ShuttingDown() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.shutDown
}

func (f *fair[K]) oldest() (age time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, l := range f.lines {
		if len(l.waiting) > 0 {
			age = max(age, time.Since(l.waiting[0].since))
		}
	}
	return age
}
