package wire

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	workv1 "open-cluster-management.io/api/work/v1"
	"pgregory.net/rapid"
)

func TestBundleCarriesEverySpecField(t *testing.T) {
	bundle, err := BundleOf([]byte(`{"workload":{"manifests":[{"kind":"A","big":12345678901234567890}]},` +
		`"deleteOption":{"propagationPolicy":"Orphan","future":1},"manifestConfigs":[{"future":2}],"executor":{"subject":{"type":"ServiceAccount"}}}`))
	if err != nil {
		t.Fatal(err)
	}
	want := `{"manifests":[{"kind":"A","big":12345678901234567890}],` +
		`"deleteOption":{"propagationPolicy":"Orphan","future":1},"manifestConfigs":[{"future":2}],"executer":{"subject":{"type":"ServiceAccount"}}}`
	if got, err := jsonv2.Marshal(bundle); string(got) != want {
		t.Errorf("the payload is %s (%v), want %s", got, err, want)
	}
	if spec, ours := reflect.TypeFor[workv1.ManifestWorkSpec]().NumField(), reflect.TypeFor[Bundle]().NumField(); spec != ours {
		t.Errorf("ManifestWorkSpec has %d fields and Bundle has %d", spec, ours)
	}
}

func anyStatus(t *rapid.T) workv1.ManifestWorkStatus {
	text := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"", `<a href="x">&</a>`, "\u2028\x7f\x00"}))
	conditions := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) metav1.Condition {
		return metav1.Condition{
			Type: text.Draw(t, "type"), Status: metav1.ConditionTrue, Message: text.Draw(t, "message"),
			ObservedGeneration: rapid.Int64().Draw(t, "generation"),
			LastTransitionTime: metav1.NewTime(time.Unix(rapid.Int64Range(0, 1<<32).Draw(t, "time"), 0)),
		}
	}), 1, 3)
	values := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) workv1.FeedbackValue {
		return workv1.FeedbackValue{Name: text.Draw(t, "name"), Value: workv1.FieldValue{
			Integer: rapid.Ptr(rapid.Int64(), true).Draw(t, "integer"),
			Boolean: rapid.Ptr(rapid.Bool(), true).Draw(t, "boolean"),
			JsonRaw: rapid.Ptr(text, true).Draw(t, "raw"),
		}}
	}), 0, 2)
	status := workv1.ManifestWorkStatus{Conditions: conditions.Draw(t, "conditions")}
	for range rapid.IntRange(0, 2).Draw(t, "manifests") {
		status.ResourceStatus.Manifests = append(status.ResourceStatus.Manifests, workv1.ManifestCondition{
			ResourceMeta:    workv1.ManifestResourceMeta{Name: text.Draw(t, "resource")},
			StatusFeedbacks: workv1.StatusFeedbackResult{Values: values.Draw(t, "values")},
			Conditions:      conditions.Draw(t, "conditions"),
		})
	}
	return status
}

// The stock agent turns the status into a map and marshals that.
func TestStatusHashIsThatOfTheStatusAsAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		status := anyStatus(t)
		asMap, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&status)
		if err != nil {
			t.Fatal(err)
		}
		text, err := json.Marshal(asMap)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := StatusHash(status); got != fmt.Sprintf("%x", sha256.Sum256(text)) {
			t.Fatalf("the hash of %s is %s (%v)", text, got, err)
		}
	})
}

func TestPayloadsThatAreNotAStatusAreMalformed(t *testing.T) {
	for _, payload := range []string{"", "{", "[]", `{"conditions":1}`, `{"conditions":[],"conditions":[]}`, `{"conditions":[{"lastTransitionTime":"soon"}]}`, "{} {}"} {
		if err := Unmarshal([]byte(payload), new(BundleStatus)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%q: the error is %v", payload, err)
		}
	}
}
