package work_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func reported(t *testing.T, payload string) work.EdgeFacts {
	t.Helper()
	report, err := work.ParseReport(statusEvent("2", payload), "hub")
	if err != nil {
		t.Fatal(err)
	}
	return work.EdgeFacts{Report: report}
}

// afterRestart returns the status that an update stores, and the offer that a new bridge makes of it.
func afterRestart(t *testing.T, update *work.Update) (string, *work.Offer) {
	t.Helper()
	stored, err := json.Marshal(workv1.ManifestWorkStatus{Conditions: update.Want.Status.AllConditions(), ResourceStatus: update.Manifests})
	if err != nil {
		t.Fatal(err)
	}
	return string(stored), offerOf(decodeWork(t, workJSON(finalized, oneManifest, string(stored))), 1<<20)
}

func TestWhatTheHubWouldRejectIsLeftOutOnce(t *testing.T) {
	const sound = `{"type":"Ready","status":"True","observedGeneration":2,"lastTransitionTime":"2026-01-01T00:00:00Z","reason":"Fine","message":"ok"}`
	spoiled := func(from, to string) string { return `"conditions":[` + strings.Replace(sound, from, to, 1) + `]` }
	feedback := func(values string) string { return `"conditions":[],"statusFeedback":{"values":[` + values + `]}` }
	for _, test := range []struct{ manifest, absent, says string }{
		{spoiled("Ready", "Is Ready"), `"type":"Is Ready"`, `"Is Ready" of manifest 0 is left out`},
		{spoiled("Ready", strings.Repeat("R", 317)), `"type":"R`, "type is not a valid name"},
		{spoiled("True", "Maybe"), "Maybe", "not True, False or Unknown"},
		{spoiled(":2,", ":-2,"), ":-2", "negative"},
		{spoiled("Fine", "not fine"), `"reason":"not`, `reason "not fine"`},
		{spoiled("Fine", ""), `"reason":""`, `reason ""`},
		{spoiled("ok", strings.Repeat("é", 32768)+"surplus"), "surplus", "cut from 32775 to 32768"},
		{spoiled("2026-01-01T00:00:00Z", "0000-01-01T00:00:00+01:00"), "0001-", "The time of"},
		{spoiled("}", "},"+strings.Replace(sound, "ok", "again", 1)), "again", "repeats"},
		{`"conditions":null`, `"conditions":null`, "missing"},
		{feedback(`{"name":"a","fieldValue":{"type":"Float"}}`), "Float", "unknown"},
		{feedback(`{"name":"a","fieldValue":{"type":"JsonRaw","jsonRaw":"` + strings.Repeat("1", 1025) + `"}}`), "jsonRaw", "1024"},
		{feedback(`{"name":"a","fieldValue":{"type":"String"}},{"name":"a","fieldValue":{"type":"Boolean"}}`), "Boolean", "repeats"},
	} {
		payload := strings.Replace(conditionsAt(2, "Applied"), "{", `{"resourceStatus":[{`+test.manifest+`}],`, 1)
		facts := reported(t, payload)
		update, _ := work.HandleStatus(offerOf(decodeWork(t, workJSON(finalized, oneManifest, "null")), 1<<20), facts, metav1.Now())
		stored, offer := afterRestart(t, update)
		if c := offer.Status.Shortfall; c == nil || c.Reason != v1alpha1.ReasonPartlyStored || !strings.Contains(c.Message, test.says) ||
			strings.Contains(stored, test.absent) || !offer.Applied() {
			t.Errorf("%.100s is stored as %.900s", test.manifest, stored)
		}

		var onEdge wire.BundleStatus
		err := wire.Unmarshal([]byte(payload), &onEdge)
		if hash, hashErr := wire.StatusHash(onEdge.WorkStatus()); cmp.Or(err, hashErr) != nil || offer.Status.Hash != hash {
			t.Errorf("%.100s: an audit would fetch the status again", test.manifest)
		}
		if again, _ := work.HandleStatus(offer, facts, metav1.Now()); again != nil {
			t.Errorf("%.100s is written again", test.manifest)
		}
		if fixed, _ := work.HandleStatus(offer, reported(t, conditionsAt(2, "Applied")), metav1.Now()); fixed.Want.Status.Shortfall != nil {
			t.Errorf("%.100s: the condition outlives its cause", test.manifest)
		}
	}
}

func TestARefusedStatusShrinksButKeepsWhatHasFinished(t *testing.T) {
	manifest := func(name, condition string) string {
		return strings.Replace(conditionsAt(2, condition), "{", fmt.Sprintf(`{"resourceMeta":{"name":%q},`, name), 1)
	}
	facts := reported(t, strings.Replace(conditionsAt(2, "Applied", "Custom"), "{",
		`{"resourceStatus":[`+manifest("job", "Complete")+","+manifest("web", "Applied")+`],`, 1))
	for _, test := range []struct {
		extent                work.Extent
		reason                string
		conditions, manifests int
	}{
		{work.BriefStatus, v1alpha1.ReasonPartlyStored, 2, 1},
		{work.BareStatus, v1alpha1.ReasonPartlyStored, 1, 1},
		{work.NoStatus, v1alpha1.ReasonStatusRefused, 0, 0},
	} {
		facts.Refused = work.HubRefusals{Status: "no, thanks", Extent: test.extent}
		update, _ := work.HandleStatus(offerOf(decodeWork(t, workJSON(finalized, oneManifest, "null")), 1<<20), facts, metav1.Now())
		stored, offer := afterRestart(t, update)
		if s := offer.Status; s.Shortfall.Reason != test.reason || !strings.Contains(s.Shortfall.Message, "no, thanks") || s.Hash != "" ||
			len(s.Conditions) != test.conditions || len(s.Finished) != test.manifests || len(update.Manifests.Manifests) != test.manifests {
			t.Errorf("extent %d stores %s", test.extent, stored)
		}
		if again, _ := work.HandleStatus(offer, facts, metav1.Now()); again != nil {
			t.Errorf("extent %d is written again", test.extent)
		}
	}
}

func TestAFinalizerRefusalWithChangingWordsIsRewrittenOnceAMinute(t *testing.T) {
	offer, start, writes := offerOf(decodeWork(t, workJSON("", oneManifest, "null")), 1<<20), time.Now(), 0
	for second := range 150 {
		facts := work.EdgeFacts{Refused: work.HubRefusals{Metadata: fmt.Sprint("request ", second)}}
		if update, _ := work.HandleStatus(offer, facts, metav1.NewTime(start.Add(time.Duration(second)*time.Second))); update != nil {
			offer, writes = offerOf(update.Want, 1<<20), writes+1
		}
	}
	if writes != 3 || !strings.HasSuffix(offer.Status.Refusal.Message, "request 120") {
		t.Errorf("%d writes left %v", writes, offer.Status.Refusal)
	}
}
