// Package removal decides when fan-out may take a template off the clusters
// that its selector no longer matches. It does no I/O.
package removal

import (
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// Wait is how long removals rest after the last one came up, so that a bulk edit is seen whole.
	Wait = 10 * time.Second
	// Window is how long a removal counts towards a hold.
	Window = 10 * time.Minute
)

// A Ledger is what one source remembers of its removals of one template.
// A cluster moves from Pending to Released to Removed, and an undo drops it.
type Ledger struct {
	// Pending rest, or are held.
	Pending Batches `json:"pending,omitempty"`
	// Hold is set while Pending need approval.
	Hold *Hold `json:"hold,omitempty"`
	// Released may go, as soon as what they gained is applied.
	Released Batches `json:"released,omitempty"`
	// Stalled says what Released have long been waiting for.
	Stalled string `json:"stalled,omitempty"`
	// Removed have lost the template within the Window.
	Removed Batches `json:"removed,omitempty"`
	// Expired have had the template until its time to live ended. Next leaves them as they are.
	Expired Expiries `json:"expired,omitempty"`
}

// A Hold is a removal that is too large to go ahead unasked.
type Hold struct {
	// ID approves it. It is random, and replaced when a cluster is added, so no approval fits another removal.
	ID string `json:"id"`
	// Taken of Base clusters would have lost the template within the Window, when the ID was made.
	Taken int `json:"taken"`
	Base  int `json:"base"`
}

// Facts are what the hub says now, of the clusters that the source serves.
type Facts struct {
	Having   sets.Set[string] // they have the template
	Leaving  sets.Set[string] // those of Having from which the selector would take it
	Approval string           // hold ids, with commas between them
}

// Next returns the ledger that follows from the facts. It does not modify l.
func (l Ledger) Next(facts Facts, now time.Time) Ledger {
	next := Ledger{
		Pending:  l.Pending.only(facts.Leaving),
		Released: l.Released.only(facts.Leaving),
		Removed:  l.Removed.after(now.Add(-Window)).with(now, l.Released.Clusters().Difference(facts.Having)),
		Expired:  l.Expired,
	}
	// Neither time nor a partial undo ends a hold: the rest of the undo may be on its way.
	if len(next.Pending) > 0 {
		next.Hold = l.Hold
	}
	if next.Hold != nil && slices.Contains(strings.Fields(strings.ReplaceAll(facts.Approval, ",", " ")), next.Hold.ID) {
		next.Released, next.Pending, next.Hold = slices.Concat(next.Released, next.Pending), nil, nil
	}
	added := facts.Leaving.Difference(next.Pending.Clusters()).Difference(next.Released.Clusters())
	next.Pending = next.Pending.with(now, added)
	if len(next.Pending) == 0 || next.Hold != nil && len(added) == 0 {
		return next
	}

	removed := next.Removed.Clusters()
	taken, base := len(facts.Leaving.Union(removed)), len(facts.Having.Union(removed))
	rested := func(batch Batch) bool { return now.Sub(batch.At) >= Wait }
	switch {
	case next.Hold != nil, taken > 1 && taken*10 > base && rested(next.Pending[0]):
		next.Hold = &Hold{ID: strings.ToLower(rand.Text()[:12]), Taken: taken, Base: base}
	case rested(next.Pending[len(next.Pending)-1]):
		next.Released, next.Pending = slices.Concat(next.Released, next.Pending), nil
	default: // a trickle that never pauses must not keep its first clusters waiting for ever
		young := next.Pending.after(now.Add(-Window))
		next.Released, next.Pending = slices.Concat(next.Released, next.Pending[:len(next.Pending)-len(young)]), young
	}
	return next
}

// Held returns the clusters whose removal waits for approval.
func (l Ledger) Held() sets.Set[string] {
	if l.Hold == nil {
		return nil
	}
	return l.Pending.Clusters()
}

// Due returns how soon time alone can change the ledger, and false if it cannot.
func (l Ledger) Due(now time.Time) (time.Duration, bool) {
	switch {
	case len(l.Released) > 0, len(l.Pending) > 0 && l.Hold == nil:
		return time.Second, true
	case len(l.Removed) > 0:
		return l.Removed[0].At.Add(Window).Sub(now), true
	}
	return 0, false
}

// A Batch is the clusters that stopped matching at one time, or in Removed, that went at one time.
type Batch struct {
	At       time.Time `json:"at"`
	Clusters []string  `json:"clusters"` // sorted, and never empty
}

// Batches are in the order in which they came.
type Batches []Batch

// Clusters returns those of every batch.
func (b Batches) Clusters() sets.Set[string] {
	all := sets.New[string]()
	for _, batch := range b {
		all.Insert(batch.Clusters...)
	}
	return all
}

// Find returns the time of a cluster's batch.
func (b Batches) Find(cluster string) (at time.Time, found bool) {
	for _, batch := range b {
		if _, found := slices.BinarySearch(batch.Clusters, cluster); found {
			return batch.At, true
		}
	}
	return at, false
}

func (b Batches) with(now time.Time, clusters sets.Set[string]) Batches {
	if len(clusters) == 0 {
		return b
	}
	return append(slices.Clip(b), Batch{At: now.UTC(), Clusters: sets.List(clusters)})
}

func (b Batches) only(clusters sets.Set[string]) (kept Batches) {
	for _, batch := range b {
		kept = kept.with(batch.At, clusters.Intersection(sets.New(batch.Clusters...)))
	}
	return kept
}

func (b Batches) after(start time.Time) Batches {
	for len(b) > 0 && !b[0].At.After(start) {
		b = b[1:]
	}
	return b
}
