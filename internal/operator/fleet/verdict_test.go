package fleet

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

func parse(t *testing.T, format string, args ...any) *object {
	t.Helper()
	o, err := decode(fmt.Appendf(nil, format, args...))
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func TestEachWorkGetsAStateAndAReason(t *testing.T) {
	const (
		named      = `{"metadata":{"name":"e","uid":"1","labels":{"` + v1alpha1.SourceLabel + `":"hub"}}`
		online     = named + `,"spec":{"hubAcceptsClient":true}}`
		offline    = named + `,"spec":{"hubAcceptsClient":true},"status":{"conditions":[{"type":"BridgeConnected","status":"False"}]}}`
		overfull   = named + `,"spec":{"hubAcceptsClient":true},"status":{"conditions":[{"type":"BridgeWithinLimits","status":"False","reason":"TooManyWorks","message":"1800"}]}}`
		unaccepted = named + `}`
		unlabelled = `{"metadata":{"name":"e","uid":"1"},"spec":{"hubAcceptsClient":true}}`
		gone       = `{"metadata":{"name":"e"}}`

		held       = `"finalizers":["` + v1alpha1.WorkFinalizer + `"]`
		justNow    = `,"deletionTimestamp":"2030-01-01T11:59:00Z"`
		longAgo    = `,"deletionTimestamp":"2030-01-01T11:00:00Z"`
		toTemplate = `"workReference":{"namespace":"t","name":"web"}`
	)
	now := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	applied := func(status string, generation int) string {
		return fmt.Sprintf(`"conditions":[{"type":"Applied","status":%q,"observedGeneration":%d}]`, status, generation)
	}
	refused := func(reason string) string {
		return `"conditions":[{"type":"Applied","status":"True","observedGeneration":2},{"type":"Delivered","status":"False","reason":"` + reason + `"}]`
	}
	stored := func(reason string, generation int) string {
		return strings.TrimSuffix(applied("True", generation), "]") + `,{"type":"StatusStored","status":"False","reason":"` + reason + `","message":"why"}]`
	}
	bound := func(uid string, revision int) string {
		return fmt.Sprintf(`%s,"binding":{"uid":%q},"templateGeneration":%d`, applied("True", 40), uid, revision)
	}
	with := func(kind, status string, generation int) string {
		return strings.TrimSuffix(applied("True", 2), "]") + fmt.Sprintf(`,{"type":%q,"status":%q,"observedGeneration":%d,"message":"Pod p:\u001b why"}]`, kind, status, generation)
	}
	manifest := `,"resourceStatus":{"manifests":[{"resourceMeta":{"kind":"Job","name":"j"},"conditions":[{"type":"Applied","status":"False","message":"forbidden"}]}]}`
	template := parse(t, `{"metadata":{"uid":"t1","generation":7}}`)

	for _, c := range []struct {
		name, cluster, metadata, spec, status string
		template                              *object
		state                                 State
		reason                                string
	}{
		{"current", offline, held, "", applied("True", 2), nil, Applied, ""},
		{"ready", online, held, "", with("Ready", "True", 2), nil, Applied, ""},
		{"progressing", online, held, "", with("Ready", "Unknown", 2), nil, Applied, "not ready yet: Pod p"},
		{"unhealthy", online, held, "", with("Ready", "False", 2), nil, Unhealthy, "Pod p:\ufffd why"},
		{"degraded by its own rule", online, held, "", with("Degraded", "True", 2), nil, Unhealthy, "Pod p:\ufffd why"},
		{"unhealthy before the edit", online, held, "", with("Ready", "False", 1), nil, Applied, ""},
		{"deleting on the edge", offline, held + longAgo, "", with("Deleting", "True", 3), nil, Stuck, "offline; the edge is deleting it: Pod p"},
		{"old, offline", offline, held, "", applied("True", 1), nil, Behind, "generation 1 of 2: the cluster is offline"},
		{"an old failure", online, held, "", applied("False", 1), nil, Behind, "the hub has no newer status"},
		{"never reported", online, held, "", "", nil, Behind, "the hub has no status"},
		{"no bridge", online, `"finalizers":[]`, "", "", nil, Behind, "no bridge of the source hub has stored its finalizer"},
		{"not accepted", unaccepted, `"finalizers":[]`, "", "", nil, Behind, "ocm-bridge accept e"},
		{"failed on the edge", online, held, "", applied("False", 2) + manifest, nil, Failed, "Job j: forbidden"},
		{"refused", online, held, "", refused("TooLarge"), nil, Failed, "TooLarge"},
		{"a refused finalizer", online, `"finalizers":[]`, "", refused("FinalizerRefused"), nil, Failed, "FinalizerRefused"},
		{"a refused status", online, held, "", stored("StatusRefused", 1), nil, Failed, "StatusRefused: why"},
		{"part of a status", online, held, "", stored("PartlyStored", 2), nil, Applied, "PartlyStored: why"},
		{"deleting, with a refused status", online, held + justNow, "", stored("StatusRefused", 1), nil, Deleting, "StatusRefused: why"},
		{"too many works", overfull, held, "", "", nil, Behind, "TooManyWorks: 1800"},
		{"no label", unlabelled, held, "", "", nil, Behind, "lacks the label"},
		{"a reused name", online, held, "", refused("WaitingForPredecessor"), nil, Behind, "WaitingForPredecessor"},
		{"deleting", online, held + justNow, "", applied("True", 2), nil, Deleting, "has not confirmed"},
		{"stuck", offline, held + longAgo, "", "", nil, Stuck, "offline"},
		{"left behind", gone, held + longAgo, "", "", nil, Stuck, "ocm-bridge release e"},
		{"held by another", online, `"finalizers":["a/b"]` + longAgo, "", "", nil, Stuck, "[a/b]"},
		{"a current reference", online, held, toTemplate, bound("t1", 7), template, Applied, ""},
		{"an old revision", online, held, toTemplate, bound("t1", 6), template, Behind, "template revision 6 of 7"},
		{"the same revision of an earlier template", online, held, toTemplate, bound("t0", 7), template, Behind, "the hub has no status"},
		{"no template", online, held, toTemplate, bound("t1", 7), nil, Failed, "t/web does not exist"},
	} {
		t.Run(c.name, func(t *testing.T) {
			work := parse(t, `{"metadata":{"generation":2,%s},"spec":{%s},"status":{%s}}`, c.metadata, c.spec, c.status)
			state, reason := judge(parse(t, "%s", c.cluster), work, c.template, now)
			if state != c.state || !strings.Contains(reason, c.reason) || c.reason == "" && reason != "" {
				t.Errorf("got %s (%s), want %s (%s)", state, reason, c.state, c.reason)
			}
		})
	}
}

func TestAnyTextPrintsAsOneShortPlainLine(t *testing.T) {
	piece := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"\x1b[2J", "\u009b", "\r\n", "\t", "\u202e", "\xff", strings.Repeat("x", 600)}))
	rapid.Check(t, func(t *rapid.T) {
		line := printable(strings.Join(rapid.SliceOf(piece).Draw(t, "pieces"), ""))
		steers := func(r rune) bool { return unicode.In(r, unicode.C, unicode.Zl, unicode.Zp) }
		if strings.ContainsFunc(line, steers) || !utf8.ValidString(line) || utf8.RuneCountInString(line) > 501 {
			t.Fatalf("got %q", line)
		}
	})
}
