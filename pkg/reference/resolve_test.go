package reference_test

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/reference"
)

// The bridge may look at any moment or none, and the edge's status may never come.
func TestTheVersionRisesWithEveryChangeOfContentAndNeverFalls(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		templates, made := map[string]*metav1.ObjectMeta{}, 0
		ref := &v1alpha1.ReferenceWork{ObjectMeta: metav1.ObjectMeta{Generation: 1}}
		ref.Spec.WorkReference = v1alpha1.WorkReference{Namespace: "templates", Name: "a"}
		var sentVersion, sentGeneration int64
		var sentUID types.UID
		name := rapid.SampledFrom([]string{"a", "b", "c"})

		t.Repeat(map[string]func(*rapid.T){
			"make": func(t *rapid.T) {
				made++
				templates[name.Draw(t, "name")] = &metav1.ObjectMeta{UID: types.UID(fmt.Sprint(made)), Generation: 1}
			},
			"edit": func(t *rapid.T) {
				if template := templates[name.Draw(t, "name")]; template != nil {
					template.Generation += rapid.Int64Range(1, 20).Draw(t, "edits")
				}
			},
			"delete": func(t *rapid.T) { delete(templates, name.Draw(t, "name")) },
			"point": func(t *rapid.T) {
				ref.Spec.WorkReference.Name = name.Draw(t, "name")
				ref.Generation++
			},
			"report": func(t *rapid.T) {
				ref.Status.Conditions = []metav1.Condition{{Type: "Applied", ObservedGeneration: sentVersion}}
				if got := reference.TemplateGeneration(ref.Status.Binding, ref.Status.Conditions); got != sentGeneration {
					t.Fatalf("the status describes generation %d, not %d", sentGeneration, got)
				}
			},
			"send": func(t *rapid.T) {
				resolved := reference.Resolve(ref, []string{"templates"}, func(_, name string) *metav1.ObjectMeta { return templates[name] })
				template := resolved.Template
				if (template == nil) != (resolved.Refusal != nil) || template != templates[ref.Spec.WorkReference.Name] {
					t.Fatalf("resolved to %+v", resolved)
				} else if template == nil {
					return
				}
				same := template.UID == sentUID && template.Generation == sentGeneration
				if same && resolved.Version != sentVersion || !same && resolved.Version <= sentVersion {
					t.Fatalf("version %d follows %d, same content: %t", resolved.Version, sentVersion, same)
				}
				if template.UID == sentUID && resolved.Binding != ref.Status.Binding {
					t.Fatal("an edit needs a write to the reference")
				}
				ref.Status.Binding = resolved.Binding
				sentVersion, sentUID, sentGeneration = resolved.Version, template.UID, template.Generation
			},
		})
	})
}
