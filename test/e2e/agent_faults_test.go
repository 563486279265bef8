package e2e

import (
	"encoding/json"
	"fmt"
	"strconv"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A carelessSource talks to an agent without the bridge.
type carelessSource struct{ *edge }

func (s carelessSource) event(uid, name string, generation int) *wire.Event {
	return &wire.Event{
		Kind: wire.Works, Action: wire.SpecUpdate, Source: s.f.source, Cluster: s.name,
		ResourceID: uid, ResourceVersion: strconv.Itoa(generation), Metadata: fmt.Sprintf(`{"name":%q}`, name),
	}
}

// spec carries a ConfigMap named like the work. extra is further members of the payload.
func (s carelessSource) spec(uid, name string, generation int, extra string) *wire.Event {
	manifest, err := json.Marshal(configMap(s.name, name, uid))
	must(s.f.t, err)
	e := s.event(uid, name, generation)
	e.Payload = fmt.Appendf(nil, `{"manifests":[%s]%s}`, manifest, extra)
	return e
}

func (s carelessSource) deletion(uid, name string, generation int) *wire.Event {
	e := s.event(uid, name, generation)
	e.Action, e.DeletedAt = wire.SpecDelete, time.Now()
	return e
}

// apply sends a spec and waits until the agent reports the condition.
func (s carelessSource) apply(e *wire.Event, condition string) {
	s.f.t.Helper()
	sent := time.Now()
	s.tell(e)
	s.await("the agent reports "+condition, since(sent), func(m message) bool {
		return m.ResourceID == e.ResourceID && meta.IsStatusConditionTrue(m.status.Conditions, condition)
	})
}

// The other tests show that the bridge avoids these faults. This one shows that
// the agent under test has them, so that the simulator cannot drift into kindness.
func TestCarelessSourceLosesWorkloads(t *testing.T) {
	f := newFleet(t)
	source := carelessSource{f.newEdge(f.clusterName())}
	source.needsStockAgent("it has none of these faults")
	source.connect()

	// The delete of an old UID takes its successor.
	source.apply(source.spec("new", "reused", 1, ""), workv1.WorkAvailable)
	source.apply(source.deletion("old", "reused", 1), wire.WorkDeleted)
	source.requireRemoved("reused")

	// A spec after its delete revives the work.
	source.apply(source.spec("new", "reused", 1, ""), workv1.WorkAvailable)
	source.awaitWorkload("reused", "new")

	// A delete without a name reports Deleted and leaves the workload.
	source.apply(source.spec("a", "nameless", 1, ""), workv1.WorkAvailable)
	nameless := source.deletion("a", "", 1)
	nameless.Metadata = ""
	source.apply(nameless, wire.WorkDeleted)
	must(t, source.runs("nameless", "a"))

	// An Orphan policy on the delete itself counts for nothing.
	source.apply(source.spec("b", "orphan", 1, ""), workv1.WorkAvailable)
	orphaning := source.spec("b", "orphan", 2, `,"deleteOption":{"propagationPolicy":"Orphan"}`)
	orphaning.DeletedAt = time.Now()
	source.apply(orphaning, wire.WorkDeleted)
	source.requireRemoved("reused", "orphan")

	// A completed work runs again if it is resent after a restart.
	job := source.spec("c", "job", 1, fmt.Sprintf(`,"manifestConfigs":[{"resourceIdentifier":{"resource":"configmaps","namespace":%q,"name":"job"},`+
		`"conditionRules":[{"condition":"Complete","type":"CEL","celExpressions":["true"]}]}]`, source.name))
	source.apply(job, workv1.WorkComplete)
	source.removeByHand("job")
	source.connect()
	source.tell(job)
	source.awaitWorkload("job", "c")
}

func TestUnansweredAgentEvictsItsWorkloads(t *testing.T) {
	f := newFleet(t)
	source := carelessSource{f.newEdge(f.clusterName())}
	source.needsStockAgent("it evicts nothing")
	source.evictAfter = time.Second
	source.connect()
	source.apply(source.spec("a", "web", 1, ""), workv1.WorkAvailable)

	source.connect()
	eventually(t, "the workload is evicted", func() error { return expect(source.workload("web") == nil, "it is still there") })
}
