package work

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

func templateSaying(t *testing.T, substitute, name, text string) *Template {
	t.Helper()
	quoted, _ := json.Marshal(text)
	template, err := Decoder{Specs: &Specs{}}.Template(fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}},"spec":{"manifestWorkTemplate":
	  {"workload":{"manifests":[{"kind":"ConfigMap","metadata":{"name":%q},"text":%s}]}}}}`, v1alpha1.SubstituteAnnotation, substitute, name, quoted))
	if err != nil {
		t.Fatal(err)
	}
	return template
}

func textOf(t *testing.T, offer *Offer) string {
	t.Helper()
	if offer.Refusal != nil {
		return offer.Refusal.Reason + ": " + offer.Refusal.Message
	}
	var bundle struct{ Manifests [1]struct{ Text string } }
	if err := json.Unmarshal(offer.Content(), &bundle); err != nil {
		t.Fatalf("%v: %s", err, offer.Content())
	}
	return bundle.Manifests[0].Text
}

func TestOnlyOurPlaceholdersAreReplacedAndOnlyIfAsked(t *testing.T) {
	cluster := &metav1.ObjectMeta{
		Name: "store-1", Labels: map[string]string{"example.com/zone": "north", "empty": ""}, Annotations: map[string]string{"large": strings.Repeat("x", 200_000)},
	}
	for _, c := range []struct{ substitute, name, text, want string }{
		{"true", "a", "${cluster.name}.${cluster.labels[example.com/zone]}${cluster.labels[empty]}", "store-1.north"},
		{"true", "a", "${HOME} $${HOME} ${cluster} ${cluster.other} $ {cluster.name}", "${HOME} $${HOME} ${cluster} ${cluster.other} $ {cluster.name}"},
		{"true", "a", "$${cluster.name} $${cluster.labels[none]}", "${cluster.name} ${cluster.labels[none]}"},
		{"false", "a", "${cluster.name} $${cluster.name}", "${cluster.name} $${cluster.name}"},
		{"true", "a", "${cluster.annotations[host]}", "ValueMissing: The template needs the annotation host, which cluster store-1"},
		{"true", "${cluster.labels[empty]}", "", "ValueMissing: A manifest is named after the label empty"},
		{"true", "a", strings.Repeat("${cluster.annotations[large]}", 3), "TooLarge: The manifests take 600"},
	} {
		if got := textOf(t, templateSaying(t, c.substitute, c.name, c.text).Preview(cluster)); !strings.HasPrefix(got, c.want) {
			t.Errorf("%q gives %q, want %q", c.text, got, c.want)
		}
	}
}

func TestAValueStaysTextWhateverItHolds(t *testing.T) {
	template := templateSaying(t, "true", "a", `\${cluster.annotations[v]}"`)
	parts := []string{`"`, `\`, `","kind":"Secret`, "}", "\n", "\x00", "${cluster.name}", "$", "é", "\u2028", "<", "1"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var value strings.Builder
		for range random.IntN(6) {
			value.WriteString(parts[random.IntN(len(parts))])
		}
		offer := template.Preview(&metav1.ObjectMeta{Annotations: map[string]string{"v": value.String()}})
		if got := textOf(t, offer); got != `\`+value.String()+`"` || len(offer.Content()) != len(offer.Spec.Payload)+offer.Spec.form().growth(offer.values) {
			t.Fatalf("%q arrives as %q", &value, got)
		}
	}
}

func TestOutcomeGoesByReadyThenOCMsRulesThenApplied(t *testing.T) {
	for _, c := range []struct {
		rules, conditions string
		want              rollout.Outcome
	}{
		{"", "", rollout.Undecided},
		{"", "Applied=True", rollout.Succeeded},
		{"", "Applied=False Ready=True", rollout.Failed},
		{"", "Applied=True Ready=Unknown", rollout.Undecided},
		{"", "Applied=True Ready=False", rollout.Failed},
		{"Degraded", "Applied=True Ready=True Degraded=True", rollout.Succeeded},
		{"Ready", "Applied=True", rollout.Undecided},
		{"Progressing Degraded", "Applied=True", rollout.Undecided},
		{"Progressing Degraded", "Applied=True Progressing=True Degraded=False", rollout.Undecided},
		{"Progressing Degraded", "Applied=True Progressing=True Degraded=True", rollout.Failed},
		{"Progressing Degraded", "Applied=True Progressing=False Degraded=False", rollout.Succeeded},
	} {
		offer := &Offer{Work: &Work{}, Version: 2, Spec: &Spec{rules: strings.Fields(c.rules)}}
		for condition := range strings.FieldsSeq(c.conditions) {
			kind, status, _ := strings.Cut(condition, "=")
			offer.Status.Conditions = append(offer.Status.Conditions, metav1.Condition{Type: kind, Status: metav1.ConditionStatus(status), ObservedGeneration: 2})
		}
		if got, _ := offer.Outcome(); got != c.want {
			t.Errorf("%+v gives %v", c, got)
		}
		offer.Version++
		if got, _ := offer.Outcome(); got != rollout.Undecided {
			t.Errorf("%+v gives %v for the next version", c, got)
		}
	}
}
