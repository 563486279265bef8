package registration

import (
	"context"
	"errors"
	"sync"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/link"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// refusals wait to be sent. A cluster has at most one for each type of request.
type refusals struct {
	mu        sync.Mutex
	byCluster map[string]map[link.Route]*wire.Event
}

func (rs *refusals) put(request, refusal *wire.Event) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.byCluster[request.Cluster] == nil {
		rs.byCluster[request.Cluster] = map[link.Route]*wire.Event{}
	}
	rs.byCluster[request.Cluster][link.Route{Kind: request.Kind, Action: request.Action}] = refusal
}

func (rs *refusals) take(cluster string) map[link.Route]*wire.Event {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	taken := rs.byCluster[cluster]
	delete(rs.byCluster, cluster)
	return taken
}

// tellingRefusals returns a handler whose errors also go back to the edge.
func (s *Service) tellingRefusals(receive receiver) link.Handler {
	return func(event *wire.Event) error {
		err := receive(s, event)
		if err != nil {
			s.tell(event, err)
		}
		return err
	}
}

// tell queues the refusal of a request.
func (s *Service) tell(request *wire.Event, err error) {
	if s.link.Up() {
		s.refusals.put(request, wire.RefusalOf(request, err))
		s.refusalQueue.Add(request.Cluster)
	}
}

// sendRefusals tries each once. An edge that misses one repeats its request.
func (s *Service) sendRefusals(ctx context.Context, cluster string) error {
	var failures []error
	for _, refusal := range s.refusals.take(cluster) {
		_, err := s.link.Send(ctx, refusal)
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}
