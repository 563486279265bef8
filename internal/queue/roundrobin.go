package queue

import (
	"sync"
	"time"
)

// roundRobin is a workqueue's storage: first in, first out within a cluster,
// and one key from each cluster in turn.
type roundRobin struct {
	mu      sync.Mutex           // the workqueue has its own lock; this one is for oldest
	waiting map[string][]waiting // never holds an empty list
	turns   []string             // each key of waiting, once
	length  int
}

type waiting struct {
	name  string
	since time.Time
}

func newRoundRobin() *roundRobin { return &roundRobin{waiting: map[string][]waiting{}} }

func (r *roundRobin) Touch(Key) {}

func (r *roundRobin) Len() int { return r.length }

func (r *roundRobin) Push(key Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	line := r.waiting[key.Cluster]
	if len(line) == 0 {
		r.turns = append(r.turns, key.Cluster)
	}
	r.waiting[key.Cluster] = append(line, waiting{key.Name, time.Now()})
	r.length++
}

func (r *roundRobin) Pop() Key {
	r.mu.Lock()
	defer r.mu.Unlock()
	cluster := r.turns[0]
	r.turns = r.turns[1:]
	line := r.waiting[cluster]
	if len(line) == 1 {
		delete(r.waiting, cluster)
	} else {
		r.waiting[cluster] = line[1:]
		r.turns = append(r.turns, cluster)
	}
	r.length--
	return Key{cluster, line[0].name}
}

func (r *roundRobin) oldest() (age time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, line := range r.waiting {
		age = max(age, time.Since(line[0].since))
	}
	return age
}
