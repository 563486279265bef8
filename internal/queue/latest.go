package queue

import "sync"

// MaxPendingBytes bounds what one Latest holds for one cluster.
const MaxPendingBytes = 16 << 20

// Latest holds the newest inbound value for each key until it has been stored.
// An edge's event cannot be read again, so a key alone would not do.
type Latest[V comparable] struct {
	mu     sync.Mutex
	values map[Key]sized[V]
	bytes  map[string]int // by cluster; never holds a zero
}

type sized[V any] struct {
	value V
	bytes int
}

// NewLatest returns an empty store.
func NewLatest[V comparable]() *Latest[V] {
	return &Latest[V]{values: map[Key]sized[V]{}, bytes: map[string]int{}}
}

// Put replaces the value of key. It refuses a value that would take the cluster
// over MaxPendingBytes: dropping an older one instead would lose other state.
func (l *Latest[V]) Put(key Key, value V, bytes int) bool {
	const overhead = 256 // so that many tiny values are bounded too
	l.mu.Lock()
	defer l.mu.Unlock()
	total := l.bytes[key.Cluster] - l.values[key].bytes + bytes + overhead
	if total > MaxPendingBytes {
		return false
	}
	l.values[key], l.bytes[key.Cluster] = sized[V]{value, bytes + overhead}, total
	return true
}

// Get returns the value of key, or the zero value. It stays until Done, so that a retry finds it.
func (l *Latest[V]) Get(key Key) V {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.values[key].value
}

// Crowded reports whether other values of the key's cluster wait too.
func (l *Latest[V]) Crowded(key Key) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.bytes[key.Cluster] > l.values[key].bytes
}

// Len returns the number of values that wait.
func (l *Latest[V]) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.values)
}

// Done removes value, unless a newer one has replaced it.
func (l *Latest[V]) Done(key Key, value V) {
	l.mu.Lock()
	defer l.mu.Unlock()
	held, found := l.values[key]
	if !found || held.value != value {
		return
	}
	delete(l.values, key)
	if l.bytes[key.Cluster] -= held.bytes; l.bytes[key.Cluster] == 0 {
		delete(l.bytes, key.Cluster)
	}
}
