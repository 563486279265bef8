package removal

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// An Expiry is the clusters in which a template has completed and outlived its ttlSecondsAfterFinished.
type Expiry struct {
	// Ran names the manifests that completed there, as Kind/name.
	Ran      []string `json:"ran"`
	Clusters []string `json:"clusters"` // sorted, and never empty
}

// Expiries keep fan-out from running a Job a second time.
type Expiries []Expiry

// Binding returns those that still keep the template away, which is while it has a manifest that ran.
func (e Expiries) Binding(has func(manifest string) bool) Expiries {
	return slices.DeleteFunc(slices.Clone(e), func(expiry Expiry) bool { return !slices.ContainsFunc(expiry.Ran, has) })
}

// With also records that the manifests ran in the clusters, and forgets every cluster that no longer exists.
func (e Expiries) With(ran []string, clusters sets.Set[string], exists func(cluster string) bool) (next Expiries) {
	add := func(ran []string, clusters sets.Set[string]) {
		if names := slices.DeleteFunc(sets.List(clusters), func(name string) bool { return !exists(name) }); len(names) > 0 {
			next = append(next, Expiry{Ran: ran, Clusters: names})
		}
	}
	for _, expiry := range e {
		if slices.Equal(expiry.Ran, ran) {
			clusters = clusters.Union(sets.New(expiry.Clusters...))
		} else {
			add(expiry.Ran, sets.New(expiry.Clusters...))
		}
	}
	add(ran, clusters)
	// An order of its own, or each survey would write the same record anew.
	slices.SortFunc(next, func(a, b Expiry) int { return slices.Compare(a.Ran, b.Ran) })
	return next
}

// Expired returns the clusters that the template must stay out of, whichever source served them then.
func (all Ledgers) Expired(has func(manifest string) bool) sets.Set[string] {
	clusters := sets.New[string]()
	for _, ledger := range all {
		for _, expiry := range ledger.Expired.Binding(has) {
			clusters.Insert(expiry.Clusters...)
		}
	}
	return clusters
}
