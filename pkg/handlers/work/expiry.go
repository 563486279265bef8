package work

import (
	"fmt"
	"strings"
	"time"

	workv1 "open-cluster-management.io/api/work/v1"
)

// A Lifetime is where a work stands with its ttlSecondsAfterFinished.
type Lifetime struct {
	Stage Stage
	TTL   time.Duration
	Stamp string    // the value that CompletedAtAnnotation should get, if Unstamped
	Ends  time.Time // if Counting
}

// A Stage is a step towards expiry.
type Stage int

// The stages.
const (
	Lasting   Stage = iota // it has no time to live, or its present version has not completed
	Unstamped              // it has completed, and the hub has yet to store when
	Counting
	Expired
)

// Lifetime judges a ManifestWork, or a reference and the template that it names. The time in the Complete
// condition plays no part: it is by the edge's clock, and an edge that was offline reports it late.
func (w *Work) Lifetime(template *Template, now time.Time) Lifetime {
	if w == nil || w.Terminating() || w.PlacedBy() != "" { // OCM would make its copy again
		return Lifetime{}
	}
	spec, version := w.Spec, w.Generation
	if w.Template != nil {
		if template == nil || template.versionIn(w) == 0 {
			return Lifetime{}
		}
		spec, version = template.Spec, template.versionIn(w)
	}
	if !spec.Expires() || trueAt(w.Status.Conditions, workv1.WorkComplete) != version {
		return Lifetime{}
	}
	ttl, subject := *spec.ttl, fmt.Sprintf("%s/%d", w.UID, version)
	text, stamped, _ := strings.Cut(w.completedAt, " ")
	completed, err := time.Parse(time.RFC3339Nano, text)
	switch ends := completed.Add(ttl); {
	case ttl > 0 && (err != nil || stamped != subject):
		return Lifetime{Stage: Unstamped, TTL: ttl, Stamp: now.UTC().Format(time.RFC3339Nano) + " " + subject}
	case ttl > 0 && now.Before(ends):
		return Lifetime{Stage: Counting, TTL: ttl, Ends: ends}
	default:
		return Lifetime{Stage: Expired, TTL: ttl}
	}
}

// Expires reports whether a work with this spec is deleted some time after it completes.
func (s *Spec) Expires() bool { return s != nil && s.ttl != nil && s.completes() }
