package work_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// jobSpec has a rule for Complete on one resource and name.
func jobSpec(resource, name, ttl string) string {
	return fmt.Sprintf(`{"deleteOption":{"ttlSecondsAfterFinished":%s},"workload":{"manifests":[
		{"kind":"Job","metadata":{"name":"a"}},{"kind":"Job","metadata":{"name":"b"}},{"kind":"ConfigMap","metadata":{"name":"a"}}]},
		"manifestConfigs":[{"resourceIdentifier":{"resource":%q,"name":%q},"conditionRules":[{"condition":"Complete"}]}]}`, ttl, resource, name)
}

func TestOnlyTheHubsOwnTimeForThePresentVersionExpiresAWork(t *testing.T) {
	now := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	stamp := func(value string) string {
		return fmt.Sprintf(`,"annotations":{%q:%q}`, v1alpha1.CompletedAtAnnotation, value)
	}
	for name, c := range map[string]struct {
		ttl, metadata, complete string
		generation              int
		want                    work.Stage
	}{
		"an edge whose clock is years slow": {"60", "", "True", 2, work.Unstamped},
		"counting":                          {"60", stamp("2030-01-01T11:59:01Z u1/2"), "True", 2, work.Counting},
		"run out":                           {"60", stamp("2030-01-01T11:59:00Z u1/2"), "True", 2, work.Expired},
		"zero":                              {"0", "", "True", 2, work.Expired},
		"none":                              {"null", "", "True", 2, work.Lasting},
		"negative":                          {"-1", "", "True", 2, work.Lasting},
		"the largest":                       {"9223372036854775807", stamp("2030-01-01T11:00:00Z u1/2"), "True", 2, work.Counting},
		"not complete":                      {"0", "", "False", 2, work.Lasting},
		"complete before an edit":           {"0", "", "True", 1, work.Lasting},
		"stamped before an edit":            {"60", stamp("2030-01-01T11:00:00Z u1/1"), "True", 2, work.Unstamped},
		"copied from another work":          {"60", stamp("2030-01-01T11:00:00Z u0/2"), "True", 2, work.Unstamped},
		"a damaged stamp":                   {"60", stamp("yesterday u1/2"), "True", 2, work.Unstamped},
		"already deleted":                   {"0", terminating, "True", 2, work.Lasting},
	} {
		t.Run(name, func(t *testing.T) {
			object := decodeWork(t, workJSON(c.metadata, jobSpec("jobs", "a", c.ttl), fmt.Sprintf(
				`{"conditions":[{"type":"Complete","status":%q,"observedGeneration":%d,"lastTransitionTime":"2001-01-01T00:00:00Z"}]}`, c.complete, c.generation)))
			if got := object.Lifetime(nil, now); got.Stage != c.want {
				t.Errorf("got %+v, want the stage %d", got, c.want)
			}
			if refused := object.Spec.Refusal != nil; refused != (c.ttl == "-1") {
				t.Errorf("the refusal is %v", object.Spec.Refusal)
			}
		})
	}
}

func TestATemplateKnowsWhichManifestsRun(t *testing.T) {
	for _, c := range []struct {
		resource, name string
		want           []string
	}{
		{"jobs", "a", []string{"Job/a"}},
		{"jobs", "*", []string{"Job/a", "Job/b"}},
		{"oddplural", "a", []string{"ConfigMap/a", "Job/a", "Job/b"}},
	} {
		template, err := workDecoder.Template(workJSON("", `{"manifestWorkTemplate":`+jobSpec(c.resource, c.name, "0")+`}`, "{}"))
		if err != nil || !slices.Equal(template.Runs, c.want) {
			t.Errorf("a rule for %s %s gives %v (%v), want %v", c.resource, c.name, template, err, c.want)
		}
	}
}
