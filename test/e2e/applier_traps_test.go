package e2e

import (
	"fmt"
	"testing"
	"time"

	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// remove sends events, and lets the agent delete until it reports the last one's work as Deleted.
func (s carelessSource) remove(events ...*wire.Event) {
	s.f.t.Helper()
	sent := time.Now()
	s.f.publishEvents(s.f.topics.SourceEvents.For(s.name), events...)
	answered := 0
	eventually(s.f.t, "the work is deleted", func() error {
		for _, m := range s.messages(since(sent), func(m message) bool { return m.Action == wire.SpecSettleRequest })[answered:] {
			question, err := wire.Decode(m.packet) // the tap hides its token
			must(s.f.t, err)
			answered++
			s.tell(&wire.Event{Kind: wire.Works, Action: wire.SpecSettled, Source: s.f.source, Cluster: s.name, ResourceID: question.ResourceID})
		}
		return expect(len(s.messages(since(sent), isDeleted)) > 0, "the agent has not said so")
	})
}

// These are the faults that TestCarelessSourceLosesWorkloads shows in OCM's agent.
func TestCarelessSourceLosesNothingOnOurAgent(t *testing.T) {
	f := newFleet(t)
	source := carelessSource{f.newOwnEdge(f.clusterName(), nil)}
	source.connect()
	const orphan = `,"deleteOption":{"propagationPolicy":"Orphan"}`

	// The delete of an old UID spares its successor.
	source.apply(source.spec("new", "reused", 1, ""), workv1.WorkAvailable)
	source.tell(source.deletion("old", "reused", 1))

	// A delete needs no name, and a spec after it revives nothing.
	source.apply(source.spec("a", "nameless", 1, ""), workv1.WorkAvailable)
	nameless := source.deletion("a", "", 1)
	nameless.Metadata = ""
	source.remove(nameless, source.spec("a", "nameless", 2, ""))
	source.tell(source.spec("a", "nameless", 3, ""))

	// An Orphan policy counts right before the delete, and on the delete itself.
	source.apply(source.spec("b", "before", 1, ""), workv1.WorkAvailable)
	source.remove(source.spec("b", "before", 2, orphan), source.deletion("b", "before", 2))
	source.apply(source.spec("c", "within", 1, ""), workv1.WorkAvailable)
	orphaning := source.spec("c", "within", 2, orphan)
	orphaning.DeletedAt = time.Now()
	source.remove(orphaning)

	// Neither a finalizer nor a control character in the metadata matters.
	awkward := source.spec("d", "awkward", 1, "")
	awkward.Metadata = `{"name":"awkward","finalizers":["example.com/x"],"annotations":{"note":"\u007f\u0085"}}`
	source.apply(awkward, workv1.WorkAvailable)
	source.remove(source.deletion("d", "awkward", 1))

	// A spec that cannot be read leaves the last one in force.
	broken := source.spec("new", "reused", 2, "")
	broken.Payload = []byte(`{"manifests":7}`)
	source.tell(broken)
	source.own.daemon.awaitLog("ignoring an event from the hub")

	// A completed work does not run again if it is resent after a restart.
	job := source.spec("e", "job", 1, fmt.Sprintf(`,"manifestConfigs":[{"resourceIdentifier":{"resource":"configmaps","namespace":%q,"name":"job"},`+
		`"conditionRules":[{"condition":"Complete","type":"CEL","celExpressions":["true"]}]}]`, source.name))
	source.apply(job, workv1.WorkComplete)
	source.removeByHand("job")
	source.connect()
	job.ResourceVersion = "2"
	source.apply(job, workv1.WorkComplete)

	source.awaitWorkloads("before", "reused", "within")
	source.requireRemoved("nameless", "awkward", "job")
}
