package simedge

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/recording"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A replay plays the source's side of recordings to an agent.
type replay struct {
	*scene
	recorded []*wire.Event // what the stock agent sent
}

func decode(t *testing.T, m recording.Message) *wire.Event {
	t.Helper()
	e, err := wire.Decode(m.Publish)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func (r *replay) play(name string) {
	r.sent, r.recorded = nil, nil
	start := r.now
	for _, m := range recording.Load(r.t, name) {
		e := decode(r.t, m)
		if m.FromAgent {
			if e.Action == wire.SpecResyncRequest {
				r.Connect()
			}
			r.recorded = append(r.recorded, e)
			continue
		}
		// The script waited for answers, so wait for as many as it had seen.
		r.wait(start.Add(m.At).Sub(r.now))
		for at, busy := r.Next(); busy && len(r.sent) < len(r.recorded); at, busy = r.Next() {
			r.wait(at.Sub(r.now))
		}
		r.Receive(e)
	}
	r.wait(15 * time.Second)
}

var (
	timestamps = regexp.MustCompile(`"lastTransitionTime":"[^"]*"`)
	states     = regexp.MustCompile(`"type":"\w+","status":"\w+"(,"observedGeneration":\d+)?`)
)

// exact is all of an event but its times. outline leaves out the texts and the manifests' own status.
func exact(e *wire.Event) string {
	return fmt.Sprintln(e.Action, e.Source, e.Cluster, e.OriginalSource, e.ResourceID, e.ResourceVersion, e.Metadata, timestamps.ReplaceAllString(string(e.Payload), ""))
}

func outline(e *wire.Event) string {
	conditions, _, _ := strings.Cut(string(e.Payload), `"resourceStatus"`)
	return fmt.Sprintln(e.Action, e.ResourceID, e.ResourceVersion, strings.Count(e.Metadata, "manifest-work-cleanup"), states.FindAllString(conditions, -1))
}

func (r *replay) compare(describe func(*wire.Event) string) {
	r.t.Helper()
	var got, want strings.Builder
	for _, e := range r.sent {
		got.WriteString(describe(e))
	}
	for _, e := range r.recorded {
		want.WriteString(describe(e))
	}
	if got.String() != want.String() {
		r.t.Errorf("the simulator sent\n%s\nand the stock agent\n%s", &got, &want)
	}
}

// uidIn returns the UID of the nth work that a recording sends to the agent.
func uidIn(t *testing.T, name string, n int) string {
	var uids []string
	for _, m := range recording.Load(t, name) {
		if e := decode(t, m); !m.FromAgent && e.ResourceID != "" && !slices.Contains(uids, e.ResourceID) {
			uids = append(uids, e.ResourceID)
		}
	}
	return uids[n]
}

func TestAnswersMatchTheRecordingsButForTimes(t *testing.T) {
	for _, session := range [][]string{
		{
			"01-startup-resync-empty", "02-create", "03-spec-update", "04-label-only-change", "05-repeated-and-stale-spec",
			"08-delete-and-repeat", "09-old-create-after-delete", "10-delete-unknown-work",
		},
		{"01-startup-resync-empty", "14-metadata-hub-finalizer", "15-metadata-foreign-finalizer", "17-oversize-and-empty"},
		{"01-startup-resync-empty", "16-structured-mode", "18-other-data-type"},
		{"01-startup-resync-empty", "32-spec-then-status-resync-as-ack", "40-name-length-188-and-189"},
	} {
		r := &replay{scene: newScene(t, Config{})}
		r.Restart()
		for _, name := range session {
			t.Run(name, func(t *testing.T) {
				r.t = t
				r.play(name)
				r.compare(exact)
			})
		}
	}
}

// These recordings start from a state that was not recorded, so each case sets that up.
func TestOutcomesMatchTheRecordings(t *testing.T) {
	const orphan = `"deleteOption":{"propagationPolicy":"Orphan"}`
	for _, test := range []struct {
		recording       string
		work, namespace string // applied beforehand
		uid             int    // which of the recording's UIDs that work has; -1 for another
		extra           string
		restart         bool
		survives        bool
	}{
		{recording: "11-recreate-delete-then-create", work: "re", namespace: "app", survives: true},
		{recording: "12-recreate-create-then-delete", work: "re2", namespace: "app", uid: 1},
		{recording: "20-deleted-while-agent-down", work: "gone", namespace: "trap", restart: true},
		{recording: "21-deleted-while-down-no-metadata", work: "nameless", namespace: "trap", restart: true, survives: true},
		{recording: "22-orphan-applied-before-down", work: "orph", namespace: "trap", extra: orphan, restart: true, survives: true},
		{recording: "23-orphan-set-while-down-delete-with-spec", work: "late1", namespace: "trap", restart: true},
		{recording: "24-orphan-spec-then-delete-at-once", work: "late2", namespace: "trap", restart: true},
		{recording: "29-recreate-race-false-available", work: "re", namespace: "heal"},
		{recording: "33-delete-known-uid-without-metadata", work: "a", namespace: "misc", survives: true},
		{recording: "34-learn-name-by-status-resync-then-delete", work: "b", namespace: "misc"},
		{recording: "36-executor-vs-executer", work: "other", namespace: "trap", uid: -1, survives: true},
	} {
		t.Run(test.recording, func(t *testing.T) {
			r := &replay{scene: newScene(t, Config{})}
			uid := "another"
			if test.uid >= 0 {
				uid = uidIn(t, test.recording, test.uid)
			}
			r.namespace = test.namespace
			r.deliver(r.spec(uid, test.work, 1, test.extra))
			if test.restart {
				r.restart()
			}
			r.play(test.recording)
			r.compare(outline)
			if r.runs(test.work) != test.survives {
				t.Errorf("the workload survived: %v, want %v", !test.survives, test.survives)
			}
		})
	}
}

func TestFailedApplyMatchesItsRecording(t *testing.T) {
	r := &replay{scene: newScene(t, Config{Admit: func(ResourceID) error { return errors.New("no such namespace or kind") }})}
	r.play("07-failed-apply")
	r.compare(outline)
}

func TestGenerationWithTheSameContentIsAppliedMinutesLater(t *testing.T) {
	const name = "35-generation-bump-same-spec"
	r := &replay{scene: newScene(t, Config{})}
	first := decode(t, recording.Load(t, name)[0])
	first.ResourceVersion = "1"
	r.deliver(first)
	r.play(name)
	if len(r.sent) != 1 {
		t.Fatalf("%d statuses came within seconds, want only the one for Available", len(r.sent))
	}
	r.wait(6 * time.Minute)
	r.compare(exact)
}

func TestSpecDuringDeletionMatchesItsRecording(t *testing.T) {
	timing := StockTiming()
	timing.Remove = 4 * time.Second // the recorded ConfigMap had a finalizer
	r := &replay{scene: newScene(t, Config{Timing: timing})}
	r.play("37-spec-during-deletion")
	r.compare(outline)
}

func TestFirstStatusHashesEqualTheRecordedOnes(t *testing.T) {
	r := &replay{scene: newScene(t, Config{})}
	r.Advance(time.Date(2027, 1, 2, 6, 49, 55, 547e6, time.UTC))
	r.play("02-create")
	for i, want := range r.recorded {
		if got := r.sent[i]; got.StatusHash != want.StatusHash || got.SequenceID>>32 != want.SequenceID>>32 {
			t.Errorf("status %d has the hash %s and the id %d, want %s and about %d", i, got.StatusHash, got.SequenceID, want.StatusHash, want.SequenceID)
		}
	}
}
