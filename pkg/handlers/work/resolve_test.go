package work

import (
	"fmt"
	"math/rand/v2"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// An agent ignores a version that does not rise, so one version must never stand for two contents.
func TestTheVersionRisesWithEveryChangeOfContent(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		cluster := &metav1.ObjectMeta{Labels: map[string]string{"v": "0"}}
		ref := New(metav1.ObjectMeta{Generation: 1})
		ref.Template = &v1alpha1.WorkReference{}
		var template *Template
		var heads []v1alpha1.Revision
		turn, revisions := Turn{Known: true}, map[string]*Revision{}
		edit := func() {
			template = templateSaying(t, fmt.Sprint(random.IntN(2) == 0), "a", fmt.Sprint("${cluster.labels[v]} ", random.IntN(3)))
			template.Generation = int64(len(heads) + 1)
			template.Rollout.Head.Generation, template.Rollout.Strategy.Pace = template.Generation, rollout.Pace(random.IntN(3))
			if heads = append(heads, template.Rollout.Head); !template.Rollout.Staged() {
				turn.Base = template.Rollout.Head
			}
			stored, err := template.NewRevision()
			if err == nil {
				revisions[template.RevisionName(template.Rollout.Head.ID)], err = Decoder{Specs: &Specs{}}.Revision(stored)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		destination := Destination{
			MaxPacketSize: 1 << 20, TemplateNamespaces: []string{""},
			Template: func(string, string) *Template { return template },
			Placed:   func(*Template) bool { return false },
			Turn:     func(*Template, *Work) Turn { return turn },
			Revision: func(_, name string) *Revision { return revisions[name] },
			Cluster:  func() *metav1.ObjectMeta { return cluster },
		}

		edit()
		version, content := int64(0), ""
		for range 40 {
			switch turn.Pin = nil; random.IntN(3) {
			case 0:
				edit()
			case 1:
				cluster.Labels["v"] = fmt.Sprint(random.IntN(2))
			default:
				turn.Pin = &v1alpha1.Pin{Revision: heads[random.IntN(len(heads))]}
			}
			offer, _ := destination.Offers(nil, ref)
			if offer.Spec == nil {
				continue
			}
			if offer.Version < version || offer.Version == version && textOf(t, offer) != content {
				t.Fatalf("seed %d: %q has version %d, after %q had %d", seed, textOf(t, offer), offer.Version, content, version)
			}
			ref.Binding, version, content, turn.Pin = offer.Binding, offer.Version, textOf(t, offer), nil
			if again, _ := destination.Offers(nil, ref); again.Binding != ref.Binding || again.Revision != offer.Revision {
				t.Fatalf("seed %d: the stored binding %+v becomes %+v", seed, ref.Binding, again.Binding)
			}
		}
	}
}
