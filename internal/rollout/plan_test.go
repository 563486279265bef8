package rollout_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
)

var oneByOne = rollout.Strategy{Pace: rollout.Sliding, Concurrency: rollout.Amount{Value: 1}}

// require checks what each site runs, by the first letter of the revision.
func (w *world) require(t *testing.T, running string, phase rollout.Phase, why string) {
	t.Helper()
	var got strings.Builder
	for _, s := range w.sites {
		got.WriteByte(s.runs[0])
	}
	if got.String() != running || w.record.Phase != phase || !strings.Contains(w.record.Why, why) {
		t.Fatalf("the sites run %s, and the rollout is %s: %s. Want %s, %s and %q", &got, w.record.Phase, w.record.Why, running, phase, why)
	}
}

func TestGroupsGoInOrderAfterTheMandatoryOneHasProvenSomething(t *testing.T) {
	w := newWorld(1, []string{"", "b", "canary", "a", "a"}, rollout.Strategy{
		Pace: rollout.ByGroup, Soak: time.Minute, Mandatory: []clusterv1alpha1.MandatoryDecisionGroup{{GroupIndex: 2}},
	})
	w.sites[2].down = true
	w.edit("next")
	w.run(time.Hour, 0)
	w.require(t, "fffff", rollout.PhaseWaiting, "No cluster of the mandatory group canary is online")

	w.sites[2].down = false
	w.run(30*time.Second, 0)
	for _, want := range []string{"ffnff", "ffnnn", "fnnnn", "nnnnn"} {
		w.require(t, want, rollout.PhaseProgressing, "")
		w.run(65*time.Second, 0)
	}
	w.require(t, "nnnnn", rollout.PhaseComplete, "")
}

func TestAMissedDeadlineStopsTheRolloutAlsoAfterARestart(t *testing.T) {
	w := newWorld(1, make([]string, 4), rollout.Strategy{Pace: rollout.Sliding, Concurrency: rollout.Amount{Value: 50, Percent: true}, Deadline: time.Minute})
	w.bad["hangs"] = false
	w.edit("hangs")
	w.run(2*time.Minute, 0)
	w.restart()
	w.run(time.Second, 0)
	w.require(t, "hhff", rollout.PhaseStopped, "c00: it has not succeeded within the progressDeadline of 1m0s")
}

func TestAFixGoesFirstToTheClustersThatHaveTheBadRevision(t *testing.T) {
	w := newWorld(1, make([]string, 3), oneByOne)
	w.sites[0].down, w.bad["bad"] = true, true
	w.edit("bad")
	w.run(time.Minute, 0)
	w.sites[0].down = false
	w.run(time.Hour, 0)
	w.require(t, "fbf", rollout.PhaseStopped, "maxFailures allows 0, and it failed on c01")

	w.edit("mended")
	w.run(3*time.Second, 0)
	w.require(t, "fmf", rollout.PhaseProgressing, "")
}

func TestAClusterThatGotTheRevisionUnheardIsNotRolledBack(t *testing.T) {
	w := newWorld(1, make([]string, 2), oneByOne)
	w.edit("next")
	w.run(2*time.Second, 0)
	w.sites[0].down, w.intent.Paused = true, true
	w.run(time.Hour, 0)
	w.sites[0].down = false
	w.run(time.Hour, 0)
	w.require(t, "nf", rollout.PhasePaused, "")
}

func TestUndoGoesBackFromACompleteRevisionAtOnceAndNeedsAnEarlierOne(t *testing.T) {
	w := newWorld(1, make([]string, 5), oneByOne)
	w.intent.Undone = true
	w.run(time.Minute, 0)
	w.require(t, "fffff", rollout.PhaseRefused, "no earlier one has succeeded")

	w.edit("next")
	w.run(time.Minute, 0)
	w.intent.Undone, w.intent.Paused = true, true
	w.run(5*time.Second, 0)
	w.require(t, "fffff", rollout.PhaseUndone, "Revision 2 is undone")
}

func TestWhatCannotBeHonouredIsNamed(t *testing.T) {
	const ours = "bridge.open-cluster-management.io/"
	for _, c := range []struct{ placements, key, value, want string }{
		{placements: `[{"rolloutStrategy":{"type":"Progressive","all":{"progressDeadline":"None","maxFailures":0,"minSuccessTime":"0"}}}]`},
		{placements: `[{"rolloutStrategy":{"type":"Progressive","progressive":{"maxConcurrency":"5"}}}]`, key: "example.com/paused"},
		{placements: `[{"rolloutStrategy":{"type":"All","progressive":{"maxConcurrency":1}}}]`, want: "set the type to Progressive"},
		{placements: `[{"rolloutStrategy":{"type":"Progressive","progressive":{"maxConcurrency":"0%"}}}]`, want: "maxConcurrency is 0"},
		{placements: `[{"rolloutStrategy":{"type":"Progressive","progressive":{"minSuccessTime":"2d"}}}]`, want: `minSuccessTime is "2d"`},
		{placements: `[{"rolloutStrategy":{"type":"Progressive","progressive":{"maxFailures":-1}}}]`, want: `maxFailures is "-1"`},
		{placements: `[{"rolloutStrategy":{"type":"Progressive"}},{}]`, want: "different rollout strategies"},
		{key: ours + "subsitute", value: "true", want: "subsitute is not one of ours"},
		{key: ours + "paused", value: "yes", want: `is "yes"`},
		{key: "bridge.open-cluster-managment.io/paused", value: "true", want: "misspelling"},
		{key: "open-cluster-management.io/substitute", value: "true", want: "misspelling"},
	} {
		var placements []rollout.Placement
		if err := json.Unmarshal([]byte(c.placements), &placements); err != nil && c.placements != "" {
			t.Fatal(err)
		}
		intent := rollout.IntentOf(&metav1.ObjectMeta{Annotations: map[string]string{c.key: c.value}}, nil, placements)
		if !strings.Contains(intent.Problem, c.want) || (intent.Problem == "") != (c.want == "") || !intent.Staged() {
			t.Errorf("%+v gives %+v", c, intent)
		}
	}
}

// Hubs hold records in this format. Do not change the text: add one for a new format.
func TestARecordOfTheFirstFormatOpensWhole(t *testing.T) {
	stored := metav1.Condition{
		Type: "rollout.bridge.open-cluster-management.io/hub", Status: metav1.ConditionTrue, Reason: "Recorded",
		Message: `{"uid":"u","base":{"id":"a","generation":1},"staged":true,"good":[{"id":"a","generation":1}],"tried":["b"],"intent":"i",` +
			`"target":{"id":"b","generation":2},"phase":"Stopped","why":"w","counts":{"succeeded":1,"inProgress":2,"failed":3,"waiting":4,"offline":5}}`,
	}
	if again := rollout.Read("u", []metav1.Condition{stored}).Conditions(rollout.Intent{}); !slices.Contains(again, stored) {
		t.Errorf("it is written back as %v", again)
	}
}
