package registration

import (
	"sync"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/lease"
)

// presences is what this process has seen of each edge. A new leader starts with none, and asks.
type presences struct {
	mu        sync.Mutex
	listening time.Time
	stopped   bool
	byCluster map[string]lease.Presence
}

func (ps *presences) get(cluster string) lease.Presence {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.current(cluster)
}

func (ps *presences) current(cluster string) lease.Presence {
	p := ps.byCluster[cluster]
	if p.Listening = ps.listening; ps.stopped {
		p.Listening = time.Time{}
	}
	return p
}

// update stores what change returns, unless it fails.
func (ps *presences) update(cluster string, change func(lease.Presence) (lease.Presence, error)) error {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p, err := change(ps.current(cluster))
	if err == nil {
		ps.byCluster[cluster] = p
	}
	return err
}

// asked counts a question that was sent at the given time.
func (ps *presences) asked(cluster string, sent time.Time) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.byCluster[cluster]; p.Heard.Before(sent) { // the answer can beat the broker's acknowledgement
		p.Asks, p.Asked = p.Asks+1, time.Now()
		ps.byCluster[cluster] = p
	}
}

// askAfresh forgets the questions that an edge has ignored.
func (ps *presences) askAfresh(cluster string) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.byCluster[cluster]
	p.Asks = 0
	ps.byCluster[cluster] = p
}

func (ps *presences) forget(cluster string) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	delete(ps.byCluster, cluster)
}

// listen starts an unbroken period of listening, or with a zero time ends one.
func (ps *presences) listen(since time.Time) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.listening = since
	for cluster, p := range ps.byCluster {
		ps.byCluster[cluster] = p.AfterOutage()
	}
}

// stop ends listening for good.
func (ps *presences) stop() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.stopped = true
}
