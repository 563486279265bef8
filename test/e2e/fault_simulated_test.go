package e2e

import (
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/simedge"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A faultySimulator is a simulated edge in the fault run, at the stock agent's pace.
type faultySimulator struct {
	*simedge.Edge
	t    *testing.T
	name string
}

func (r *faultRun) addSimulator() {
	name, link := r.clusterName(), r.proxy(r.broker.Addr)
	r.createCluster(name)
	sim, err := simedge.Start(r.ctx, simedge.Options{
		Config: simedge.Config{Cluster: name}, Topics: r.topics,
		Broker:    broker.Config{URL: r.broker.URLVia(link.Addr), KeepAlive: faultKeepAlive},
		Intercept: func(simedge.Direction, *wire.Event) bool { return !r.lossy.Load() || rand.IntN(50) > 0 },
	})
	must(r.t, err)
	r.edges = append(r.edges, &faultyEdge{faultySimulator{sim, r.t, name}, name, link})
}

func (s faultySimulator) kill()    { s.Kill() }
func (s faultySimulator) restart() { must(s.t, s.Restart()) }

func (s faultySimulator) setClockBack() {
	s.Do(func(a *simedge.Agent) { a.ShiftClock(-time.Hour) })
}

func (s faultySimulator) judge(v *verdict, users *churn, objects []wanted) {
	s.Do(func(agent *simedge.Agent) {
		known := map[string]bool{}
		for _, object := range objects {
			if known[string(object.UID)] = true; v.isLive(object) {
				judgeSimulatedWork(v, agent, object)
			}
		}
		for _, resource := range agent.Resources() {
			// Nobody may know of a work whose finalizer was stripped. The agent evicts it in the end.
			if d, _ := users.deletionOf(resource.WorkUID); !known[resource.WorkUID] && !d.orphan && !d.forced {
				v.add(leftBehind, "%s/%s of %s", s.name, resource.ID.Name, resource.WorkUID)
			}
		}
		for _, incident := range agent.History() {
			v.removals++
			if d, asked := users.deletionOf(incident.WorkUID); !asked || d.orphan || incident.At.Before(d.at) || incident.Cause != simedge.Deleted {
				v.add(wrongDeletion, "%s: %v; the user asked for %+v", s.name, incident, d)
			}
		}
	})
}

func judgeSimulatedWork(v *verdict, agent *simedge.Agent, object wanted) {
	held, _ := agent.Work(object.Name)
	running, _ := agent.Resource(simedge.ConfigMap(churnNamespace, object.Name))
	if held.UID != object.UID || held.DeletionTimestamp != nil || held.Labels["value"] != object.Labels["value"] || !maps.Equal(dataOf(running), object.want) {
		v.add(wrongWorkload, "%v should run %v, and the edge holds %q with %v", object, object.want, held.UID, dataOf(running))
		return
	}
	onHub, _ := wire.StatusHash(object.Status.ManifestWorkStatus) // both have been JSON
	onEdge, _ := wire.StatusHash(held.Status)
	if onHub != onEdge || appliedAt(held.Generation, object.Status.ManifestWorkStatus) != nil {
		v.add(staleStatus, "%v has %v on the hub, and %v on the edge", object, object.Status.Conditions, held.Status.Conditions)
	}
}
