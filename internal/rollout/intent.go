package rollout

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// An Intent is what a template asks of its rollout.
type Intent struct {
	UID types.UID
	// Head is the template's own content.
	Head        v1alpha1.Revision
	Substitutes bool
	Strategy    Strategy
	Paused      bool
	Undone      bool // the user has withdrawn Head
	// Problem says why the bridge cannot do as the template says. It then changes nothing.
	Problem string
	// Unsendable says why Head can go to no cluster. Unlike a Problem, it makes no template Staged.
	Unsendable string

	selector string // a change of it changes what there is to wait for
}

// IntentOf reads a template, whose manifestWorkTemplate has the given digest.
func IntentOf(template *metav1.ObjectMeta, digest []byte, placements []Placement) Intent {
	intent := Intent{
		UID: template.UID, Substitutes: template.Annotations[v1alpha1.SubstituteAnnotation] == "true",
		Paused: template.Annotations[v1alpha1.PausedAnnotation] == "true", selector: template.Annotations[v1alpha1.ClusterSelectorAnnotation],
	}
	id := sha256.Sum256(fmt.Appendf(nil, "%x %t", digest, intent.Substitutes))
	intent.Head = v1alpha1.Revision{ID: fmt.Sprintf("r%.5x", id), Generation: template.Generation} // with a letter, YAML keeps it a string
	intent.Undone = template.Annotations[v1alpha1.UndoAnnotation] == intent.Head.ID
	err := checkAnnotations(template.Annotations)
	if err == nil {
		intent.Strategy, err = ParseStrategy(placements)
	}
	if err != nil {
		intent.Problem = err.Error()
	}
	return intent
}

// Staged reports whether clusters must wait for their turn. If not, they all follow Head, and need no pins.
func (i Intent) Staged() bool {
	return i.Strategy.Pace != AtOnce || i.Paused || i.Undone || i.Problem != ""
}

// Digest changes with the intent. Annotations change it too, which a generation does not show.
func (i Intent) Digest() string {
	return fmt.Sprintf("%.6x", sha256.Sum256(fmt.Appendf(nil, "%s %v %t %t %q %s", i.UID, i.Head, i.Paused, i.Undone, i.selector, i.Problem)))
}

const annotationDomain = "bridge.open-cluster-management.io"

var (
	anything    = regexp.MustCompile(``)
	trueOrFalse = regexp.MustCompile(`^(true|false)$`)
	// templateAnnotations has the values that each may take.
	templateAnnotations = map[string]*regexp.Regexp{
		v1alpha1.ClusterSelectorAnnotation: anything, // fan-out reports on it
		v1alpha1.ApproveRemovalAnnotation:  anything,
		v1alpha1.PausedAnnotation:          trueOrFalse,
		v1alpha1.SubstituteAnnotation:      trueOrFalse,
		v1alpha1.UndoAnnotation:            regexp.MustCompile(`^r[0-9a-f]{10}$`),
	}
)

// checkAnnotations finds a slip that would send a fleet a revision that was meant to wait, or one with its placeholders still in it.
func checkAnnotations(annotations map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		domain, name, _ := strings.Cut(key, "/")
		meant := annotationDomain + "/" + name
		switch valid := templateAnnotations[meant]; {
		case domain == annotationDomain && valid == nil:
			known := strings.Join(slices.Sorted(maps.Keys(templateAnnotations)), ", ")
			return fmt.Errorf("the annotation %s is not one of ours, which on a template are %s", key, strings.ReplaceAll(known, annotationDomain+"/", ""))
		case domain == annotationDomain && !valid.MatchString(annotations[key]):
			return fmt.Errorf("the annotation %s is %.40q, and must match %s", key, annotations[key], valid)
		case domain != annotationDomain && valid != nil && resembles(domain):
			return fmt.Errorf("the annotation %s looks like a misspelling of %s", key, meant)
		}
	}
	return nil
}

// resembles reports whether a domain is ours with one slip in it: all but a few characters at one place are the same.
func resembles(domain string) bool {
	const slip = 3
	same := 0
	for same < min(len(domain), len(annotationDomain)) && domain[same] == annotationDomain[same] {
		same++
	}
	for end := 1; same < min(len(domain), len(annotationDomain)) && domain[len(domain)-end] == annotationDomain[len(annotationDomain)-end]; end++ {
		same++
	}
	return max(len(domain), len(annotationDomain))-same <= slip || "bridge."+domain == annotationDomain
}
