package work_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// conditionsAt is a status with True conditions of these types.
func conditionsAt(generation int, types ...string) string {
	conditions := make([]string, len(types))
	for i, conditionType := range types {
		conditions[i] = fmt.Sprintf(`{"type":%q,"status":"True","observedGeneration":%d,"lastTransitionTime":"2026-01-01T00:00:00Z","reason":"R","message":""}`,
			conditionType, generation)
	}
	return `{"conditions":[` + strings.Join(conditions, ",") + `]}`
}

func statusEvent(version, payload string) *wire.Event {
	return &wire.Event{Action: wire.StatusUpdate, Cluster: "edge", ResourceID: "u1", ResourceVersion: version, Payload: []byte(payload)}
}

func recordedFor(uid string) string {
	return fmt.Sprintf(`,"annotations":{%q:%q}`, v1alpha1.DeleteSentAnnotation, uid)
}

func TestTheNextWriteToAWork(t *testing.T) {
	const twoFinalizers = `,"finalizers":["example.com/theirs","` + v1alpha1.WorkFinalizer + `"]`
	applied, available := conditionsAt(2, "Applied"), conditionsAt(2, "Applied", "Available")
	foreign := statusEvent("2", available)
	foreign.OriginalSource = "other"
	for name, test := range map[string]struct {
		metadata, spec, status string
		event                  *wire.Event
		gone, deleteDue        bool

		part                   work.Part // empty for no write
		finalizers, conditions []string
	}{
		"a new work gets the finalizer":    {part: work.Finalizers, finalizers: []string{v1alpha1.WorkFinalizer}},
		"a refused one does not":           {spec: `{}`, part: work.OwnStatus, conditions: []string{"Delivered"}},
		"a fixed one loses its refusal":    {metadata: finalized, status: conditionsAt(1, "Applied", "Delivered"), part: work.OwnStatus, conditions: []string{"Applied"}},
		"a new status is stored":           {metadata: finalized, status: applied, event: statusEvent("2", available), part: work.EdgeStatus, conditions: []string{"Applied", "Available"}},
		"an unchanged one is not":          {metadata: finalized, status: available, event: statusEvent("2", available)},
		"nor one of an older generation":   {metadata: finalized, event: statusEvent("1", available)},
		"nor one of a later generation":    {metadata: finalized, event: statusEvent("3", available)},
		"nor another source's":             {metadata: finalized, event: foreign},
		"empty conditions erase nothing":   {metadata: finalized, status: available, event: statusEvent("2", `{"conditions":null}`)},
		"an edge cannot set Delivered":     {metadata: finalized, event: statusEvent("2", conditionsAt(2, "Applied", "Delivered")), part: work.EdgeStatus, conditions: []string{"Applied"}},
		"nor StatusStored":                 {metadata: finalized, event: statusEvent("2", conditionsAt(2, "Applied", "StatusStored")), part: work.EdgeStatus, conditions: []string{"Applied"}},
		"Deleted does nothing to the live": {metadata: finalized, gone: true, event: statusEvent("2", conditionsAt(2, "Deleted"))},
		"a deletion waits for the edge":    {metadata: finalized + terminating},
		"it is recorded before it is sent": {metadata: finalized + terminating, deleteDue: true, part: work.DeleteRecord},
		"once":                             {metadata: finalized + terminating + recordedFor("u1"), deleteDue: true},
		"a copied record does not count":   {metadata: finalized + terminating + recordedFor("u0"), deleteDue: true, part: work.DeleteRecord},
		"and then drops our finalizer":     {metadata: twoFinalizers + terminating, gone: true, part: work.Finalizers, finalizers: []string{"example.com/theirs"}},
	} {
		t.Run(name, func(t *testing.T) {
			if test.spec == "" {
				test.spec = oneManifest
			}
			if test.status == "" {
				test.status = "null"
			}
			facts := work.EdgeFacts{Gone: test.gone, DeleteDue: test.deleteDue}
			var err error
			if test.event != nil {
				if facts.Report, err = work.ParseReport(test.event, "hub"); err != nil {
					t.Fatal(err)
				}
			}
			update, err := work.HandleStatus(offerOf(decodeWork(t, workJSON(test.metadata, test.spec, test.status)), 1<<20), facts, metav1.Now())
			if err != nil || (update == nil) != (test.part == "") || update != nil && update.Part != test.part {
				t.Fatalf("got %+v, %v; want part %q", update, err, test.part)
			} else if update == nil {
				return
			}
			var conditions []string
			for _, condition := range update.Want.Status.AllConditions() {
				conditions = append(conditions, condition.Type)
			}
			if test.part == work.Finalizers && !slices.Equal(update.Want.Finalizers, test.finalizers) || !slices.Equal(conditions, test.conditions) {
				t.Errorf("it leaves the finalizers %v and the conditions %v", update.Want.Finalizers, conditions)
			}
			if again, _ := work.HandleStatus(offerOf(update.Want, 1<<20), facts, metav1.Now()); again != nil {
				t.Errorf("the write is followed by another: %+v", again)
			}
		})
	}
}

func TestABadStatusIsRefusedByReason(t *testing.T) {
	for name, test := range map[string]struct {
		spoil func(*wire.Event)
		want  wire.Fault
	}{
		"another cluster in the metadata": {func(e *wire.Event) { e.Metadata = `{"namespace":"other"}` }, wire.ErrWrongCluster},
		"another UID in the metadata":     {func(e *wire.Event) { e.Metadata = `{"uid":"u2"}` }, wire.ErrMalformed},
		"no UID":                          {func(e *wire.Event) { e.ResourceID = "" }, wire.ErrMalformed},
		"a very long UID":                 {func(e *wire.Event) { e.ResourceID = strings.Repeat("u", 65) }, wire.ErrMalformed},
		"an escape code in the name":      {func(e *wire.Event) { e.Metadata = `{"name":"\u001b[2J"}` }, wire.ErrMalformed},
		"a version beyond int32":          {func(e *wire.Event) { e.ResourceVersion = "2147483648" }, wire.ErrMalformed},
		"a negative version":              {func(e *wire.Event) { e.ResourceVersion = "-1" }, wire.ErrMalformed},
		"no payload":                      {func(e *wire.Event) { e.Payload = nil }, wire.ErrMalformed},
		"conditions of a bad shape":       {func(e *wire.Event) { e.Payload = []byte(`{"conditions":{}}`) }, wire.ErrMalformed},
	} {
		event := statusEvent("2", conditionsAt(2, "Applied"))
		test.spoil(event)
		if _, err := work.ParseReport(event, "hub"); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

// A ReferenceWork's resourceStatus has no schema, so one edge could otherwise break every reader's list.
func TestAResourceStatusOfABadShapeIsNeverStored(t *testing.T) {
	offer := offerOf(decodeWork(t, workJSON(finalized, oneManifest, "null")), 1<<20)
	payload := strings.Replace(conditionsAt(2, "Applied"), "{", `{"resourceStatus":[{"resourceMeta":{"ordinal":"first"}}],`, 1)
	update, err := work.HandleStatus(offer, reported(t, payload), metav1.Now())
	if !errors.Is(err, wire.ErrMalformed) || len(update.Manifests.Manifests) > 0 || len(update.Want.Status.Conditions) != 1 || update.Want.Status.Shortfall == nil {
		t.Errorf("got %+v, %v", update, err)
	}
}
