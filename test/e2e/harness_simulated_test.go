package e2e

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/simedge"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

// quickTiming keeps the stock agent's races, and shortens only its polls.
func quickTiming() simedge.Timing {
	timing := simedge.StockTiming()
	timing.Sweep, timing.Poll = 300*time.Millisecond, 300*time.Millisecond
	return timing
}

type simulatedAgent struct {
	edge       *edge
	sim        *simedge.Edge
	brokerHost string
	byHand     []string
}

func newSimulatedAgent(e *edge) workAgent { return &simulatedAgent{edge: e} }

func (s *simulatedAgent) start(brokerHost string) {
	f := s.edge.f
	f.t.Helper()
	config := broker.Config{URL: "mqtt://" + brokerHost}
	var err error
	switch {
	case s.sim == nil:
		timing := quickTiming()
		timing.Evict = s.edge.evictAfter
		s.sim, err = simedge.Start(f.ctx, simedge.Options{Config: simedge.Config{Cluster: s.edge.name, Timing: timing}, Broker: config, Topics: f.topics})
	case brokerHost != s.brokerHost:
		err = s.sim.MoveBroker(config)
	default:
		err = s.sim.Restart()
	}
	must(f.t, err)
	s.brokerHost = brokerHost
}

func (s *simulatedAgent) kill() {
	if s.sim != nil {
		s.sim.Kill()
	}
}

func (s *simulatedAgent) do(f func(*simedge.Agent)) {
	if s.sim != nil {
		s.sim.Do(f)
	}
}

func (s *simulatedAgent) workload(name string) (data map[string]string) {
	s.do(func(a *simedge.Agent) {
		if resource, ok := a.Resource(simedge.ConfigMap(s.edge.f.workloadsOf(s.edge.name), name)); ok {
			data = dataOf(resource)
		}
	})
	return data
}

func dataOf(resource simedge.Resource) map[string]string {
	configMap := struct{ Data map[string]string }{map[string]string{}}
	_ = json.Unmarshal(resource.Manifest, &configMap) // the agent has parsed it before
	return configMap.Data
}

func (s *simulatedAgent) removed() []string {
	names := slices.Clone(s.byHand)
	s.do(func(a *simedge.Agent) {
		for _, incident := range a.History() {
			if incident.Cause != simedge.Rerun {
				names = append(names, incident.ID.Name)
			}
		}
	})
	return names
}

func (s *simulatedAgent) removeByHand(name string) {
	s.byHand = append(s.byHand, name)
	s.do(func(a *simedge.Agent) { a.Remove(simedge.ConfigMap(s.edge.f.workloadsOf(s.edge.name), name)) })
}

// simulated skips the test unless the agent is the simulator, and returns that.
func (e *edge) simulated(because string) *simedge.Edge {
	e.f.t.Helper()
	s, ok := e.workAgent.(*simulatedAgent)
	if !ok {
		e.f.t.Skip("needs the simulator: " + because)
	}
	return s.sim
}
