package simedge

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	workv1 "open-cluster-management.io/api/work/v1"
	"pgregory.net/rapid"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A scene is a connected agent and everything it has sent.
type scene struct {
	*Agent
	t         *testing.T
	namespace string
	sent      []*wire.Event
}

func newScene(t *testing.T, config Config) *scene {
	config.Cluster = "edge1"
	s := &scene{Agent: NewAgent(config, time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)), t: t, namespace: "app"}
	s.Connect()
	s.Outbox()
	return s
}

func (s *scene) wait(d time.Duration) {
	s.Advance(s.now.Add(d))
	s.sent = append(s.sent, s.Outbox()...)
}

func (s *scene) deliver(e *wire.Event) {
	s.Receive(e)
	s.wait(15 * time.Second)
}

func (s *scene) restart() {
	s.Restart()
	s.Connect()
	s.Outbox()
}

// spec carries one ConfigMap named like the work. extra is further members of the payload.
func (s *scene) spec(uid, name string, generation int, extra ...string) *wire.Event {
	members := slices.DeleteFunc(slices.Clone(extra), func(member string) bool { return member == "" })
	members = append(members, fmt.Sprintf(
		`"manifests":[{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q,"namespace":%q},"data":{"v":"%d"}}]`, name, s.namespace, generation))
	return &wire.Event{
		Kind: wire.Works, Action: wire.SpecUpdate, Source: "hub", Cluster: "edge1",
		ResourceID: uid, ResourceVersion: strconv.Itoa(generation), Metadata: fmt.Sprintf(`{"name":%q}`, name),
		Payload: []byte("{" + strings.Join(members, ",") + "}"),
	}
}

func (s *scene) deletion(uid, name string, generation int) *wire.Event {
	e := s.spec(uid, name, generation)
	e.Action, e.DeletedAt, e.Payload = wire.SpecDelete, s.now, nil
	return e
}

func (s *scene) runs(name string) bool {
	_, ok := s.Resource(ConfigMap(s.namespace, name))
	return ok
}

func (s *scene) holds(name, condition string) bool {
	w, _ := s.Work(name)
	return meta.IsStatusConditionTrue(w.Status.Conditions, condition)
}

// requireHistory takes entries such as "web evicted".
func (s *scene) requireHistory(want ...string) {
	s.t.Helper()
	var got []string
	for _, incident := range s.History() {
		got = append(got, incident.ID.Name+" "+string(incident.Cause))
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("the history is %q, want %q", got, want)
	}
}

const orphanAll = `"deleteOption":{"propagationPolicy":"Orphan"}`

func configured(members string) string {
	return `"manifestConfigs":[{"resourceIdentifier":{"resource":"configmaps","namespace":"app","name":"*"},` + members + `}]`
}

const completes = `"conditionRules":[{"condition":"Complete","type":"WellKnownConditions"}]`

func strategy(name string) string { return `"updateStrategy":{"type":"` + name + `"}` }

func TestEvictionIsSilentAndItsClockSurvivesRestarts(t *testing.T) {
	s := newScene(t, Config{})
	s.deliver(s.spec("a", "lost", 1))
	s.deliver(s.spec("b", "resent", 1))
	s.restart()
	s.wait(40 * time.Minute)
	s.restart()
	s.deliver(s.spec("b", "resent", 1))
	s.requireHistory()

	s.sent = nil
	s.wait(21 * time.Minute)
	s.requireHistory("lost evicted")
	if len(s.sent) != 0 {
		t.Errorf("the eviction sent %v", s.sent)
	}
}

func TestOversizeUpdateIsADelayedDeletion(t *testing.T) {
	s := newScene(t, Config{})
	s.deliver(s.spec("a", "web", 1))
	oversize := s.spec("a", "web", 2)
	oversize.Payload = []byte(strings.Replace(string(oversize.Payload), `"v":"2"`, `"v":"`+strings.Repeat("x", maxManifestBytes)+`"`, 1))
	s.deliver(oversize)
	if w, _ := s.Work("web"); w.Generation != 1 {
		t.Fatalf("the agent holds generation %d", w.Generation)
	}
	s.restart()
	s.deliver(oversize)
	s.wait(time.Hour)
	s.requireHistory("web evicted")
}

func TestMovedBrokerEvictsOnlyWhatIsNotResent(t *testing.T) {
	s := newScene(t, Config{})
	s.deliver(s.spec("a", "resent", 1))
	s.deliver(s.spec("b", "deleted", 1))
	s.MoveBroker()
	s.Connect()
	s.deliver(s.spec("a", "resent", 1))
	s.deliver(s.deletion("b", "deleted", 2))
	s.requireHistory() // Deleted was sent, but the old hub's owner still holds the workload
	s.wait(time.Hour)
	s.requireHistory("deleted evicted")
}

func TestOrphanPolicyHoldsOnceApplied(t *testing.T) {
	selective := `"deleteOption":{"propagationPolicy":"SelectivelyOrphan","selectivelyOrphans":{"orphaningRules":[{"resource":"configmaps","namespace":"app","name":"listed"}]}}`
	s := newScene(t, Config{})
	for name, policy := range map[string]string{"all": orphanAll, "listed": selective, "unlisted": selective} {
		s.deliver(s.spec(name, name, 1))
		s.deliver(s.spec(name, name, 2, policy))
		s.deliver(s.deletion(name, name, 3))
	}
	s.requireHistory("unlisted deleted")
}

func TestResourceGoesWithItsLastOwnerOrWhenNoLongerListed(t *testing.T) {
	s := newScene(t, Config{})
	second := s.spec("b", "shared", 1)
	second.Metadata = `{"name":"second"}`
	s.deliver(s.spec("a", "shared", 1))
	s.deliver(second)
	s.deliver(s.deletion("a", "shared", 2))
	s.requireHistory()

	changed := s.spec("b", "other", 2)
	changed.Metadata = second.Metadata
	s.deliver(changed)
	s.requireHistory("shared pruned")
}

func TestCompletedWorkAfterARestart(t *testing.T) {
	for name, want := range map[string][]string{"Update": {"job rerun"}, "CreateOnly": {"job rerun"}, "ReadOnly": nil} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, Config{})
			s.deliver(s.spec("a", "job", 1, configured(completes)))
			s.Finish(ConfigMap("app", "job"))
			s.wait(time.Minute)
			s.Remove(ConfigMap("app", "job"))
			s.deliver(s.spec("a", "job", 2, configured(completes)))
			s.wait(time.Hour)
			if !s.holds("job", workv1.WorkComplete) || s.runs("job") {
				t.Fatal("a completed work was applied again before the restart")
			}
			s.restart()
			s.deliver(s.spec("a", "job", 2, configured(completes+","+strategy(name))))
			s.wait(2 * time.Hour)
			s.requireHistory(want...)
		})
	}
}

func TestCreateOnlyLeavesAResourceAsItIs(t *testing.T) {
	s := newScene(t, Config{})
	s.deliver(s.spec("a", "web", 1))
	s.deliver(s.spec("a", "web", 2, configured(strategy("CreateOnly"))))
	if r, _ := s.Resource(ConfigMap("app", "web")); !strings.Contains(string(r.Manifest), `"v":"1"`) {
		t.Errorf("the resource is %s", r.Manifest)
	}
}

func TestRemovedResourceIsReportedAndThenRepaired(t *testing.T) {
	s := newScene(t, Config{})
	s.deliver(s.spec("a", "web", 1))
	s.Remove(ConfigMap("app", "web"))
	if s.wait(time.Minute); s.runs("web") || s.holds("web", workv1.WorkAvailable) {
		t.Fatal("after a minute the work should be unavailable")
	}
	if s.wait(5 * time.Minute); !s.runs("web") || !s.holds("web", workv1.WorkAvailable) {
		t.Fatal("after six minutes the work should be available again")
	}
	if at, busy := s.Next(); busy {
		t.Errorf("a converged agent has something to do at %v", at)
	}
}

func TestGenerationZeroLetsALowerGenerationIn(t *testing.T) {
	s := newScene(t, Config{})
	for _, step := range []struct{ send, held int }{{5, 5}, {2, 5}, {0, 0}, {2, 2}} {
		s.deliver(s.spec("a", "web", step.send))
		if w, _ := s.Work("web"); w.Generation != int64(step.held) {
			t.Fatalf("after generation %d the agent holds %d, want %d", step.send, w.Generation, step.held)
		}
	}
}

func TestEchoOfAControlCharacterCostsTheConnection(t *testing.T) {
	s := newScene(t, Config{})
	e := s.spec("a", "web", 1)
	e.Metadata = `{"name":"web","annotations":{"note":"\u0085"}}`
	s.deliver(e)
	for range 2 {
		if s.Connected() || slices.ContainsFunc(s.sent, func(e *wire.Event) bool { return e.ResourceID != "" }) {
			t.Fatalf("connected: %v, sent: %v", s.Connected(), s.sent)
		}
		s.Connect()
		s.wait(time.Second)
	}
}

func TestOfflineAgentSendsItsStatusAfterReconnecting(t *testing.T) {
	s := newScene(t, Config{})
	s.Receive(s.spec("a", "web", 3))
	s.Disconnect()
	s.deliver(s.spec("b", "unheard", 1))
	s.Connect()
	s.wait(time.Second)
	if want := `{"resourceVersions":[{"resourceID":"a","resourceVersion":3}]}`; len(s.sent) != 3 || string(s.sent[0].Payload) != want {
		t.Fatalf("sent %d events, the first with %s; want 3, and %s", len(s.sent), s.sent[0].Payload, want)
	}
}

func TestClockSetBackLowersSequenceIDsOnlyAfterARestart(t *testing.T) {
	s := newScene(t, Config{})
	lastID := func(generation int) int64 {
		s.deliver(s.spec("a", "web", generation))
		return s.sent[len(s.sent)-1].SequenceID
	}
	first := lastID(1)
	s.ShiftClock(-time.Hour)
	second := lastID(2)
	s.restart()
	if third := lastID(3); first >= second || third >= first {
		t.Errorf("the sequence ids are %d, %d and %d", first, second, third)
	}
}

// Whatever came before, a source that then keeps to the rules gets its workloads, and the same input gives the same output.
func TestAnyHistoryIsRepeatableAndRecoverable(t *testing.T) {
	names := []string{"x", "y"}
	rapid.Check(t, func(rt *rapid.T) {
		twins := []*scene{newScene(t, Config{}), newScene(t, Config{})}
		for range rapid.IntRange(1, 30).Draw(rt, "steps") {
			step, name, generation := rapid.IntRange(0, 7).Draw(rt, "step"), rapid.SampledFrom(names).Draw(rt, "name"), rapid.IntRange(0, 3).Draw(rt, "generation")
			uid := name + rapid.SampledFrom([]string{"1", "2"}).Draw(rt, "uid")
			pause := rapid.SampledFrom([]time.Duration{0, 10 * time.Millisecond, 100 * time.Millisecond, 3 * time.Second, time.Hour}).Draw(rt, "pause")
			for _, s := range twins {
				[]func(){
					func() { s.Receive(s.spec(uid, name, generation)) },
					func() { s.Receive(s.spec(uid, name, generation, orphanAll)) },
					func() { s.Receive(s.deletion(uid, name, generation)) },
					func() { s.Remove(ConfigMap("app", name)) },
					s.restart, s.MoveBroker, s.Disconnect, s.Connect,
				}[step]()
				s.wait(pause)
			}
		}
		if !reflect.DeepEqual(twins[0].sent, twins[1].sent) || !reflect.DeepEqual(twins[0].History(), twins[1].History()) {
			rt.Fatal("two agents with the same input differ")
		}
		s := twins[0]
		s.Connect()
		s.wait(time.Minute)
		for _, name := range names {
			s.deliver(s.spec(name+"3", name, 1))
		}
		before := len(s.History())
		s.wait(2 * time.Hour)
		if _, busy := s.Next(); busy || len(s.History()) != before || !s.holds("x", workv1.WorkAvailable) || !s.runs("y") {
			rt.Fatalf("busy: %v, works: %v, history: %v", busy, s.Works(), s.History())
		}
	})
}

func BenchmarkWorkLifecycle(b *testing.B) {
	for _, held := range []int{0, 5000} {
		b.Run(fmt.Sprint("held=", held), func(b *testing.B) {
			s := newScene(nil, Config{})
			for i := range held {
				s.deliver(s.spec(strconv.Itoa(i), strconv.Itoa(i), 1))
			}
			for b.Loop() {
				s.sent = nil
				s.deliver(s.spec("a", "web", 1))
				s.deliver(s.spec("a", "web", 2))
				s.deliver(s.deletion("a", "web", 3))
			}
		})
	}
}
