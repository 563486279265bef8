package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// bench is what a scenario is given.
type bench struct {
	options
	name    string
	size    size
	command []string // the bridge's, with placeholders
	dir     string
	out     *output
}

func (b *bench) watchTime() time.Duration { return cmp.Or(b.watch, 10*time.Second) }

type size struct{ clusters, works int }

func (s size) adjusted(opts options) size {
	scaled := func(n int) int {
		if n <= 1 { // "none" and "just one" are the point of their scenarios
			return n
		}
		return max(2, int(float64(n)*opts.scale))
	}
	adjusted := size{clusters: cmp.Or(opts.clusters, scaled(s.clusters))}
	if s.works > 0 {
		adjusted.works = cmp.Or(opts.works, scaled(s.works))
	}
	return adjusted
}

type scenario struct {
	name, about string
	size        size
	run         func(context.Context, *bench) error
}

const realEdgeScenario = "edge"

var scenarios = []scenario{
	{"rollout", "small works wait on the hub; from the bridge's start to their final status", size{100, 2000},
		rollout{shape: small, target: "1.3", cpuTarget: "2"}.run},
	{"rollout-large", "the same with 29 KB specs", size{100, 2000}, rollout{shape: large, target: "1.4"}.run},
	{"rollout-live", "small works are created while the bridge runs", size{100, 2000}, rollout{shape: small, live: true}.run},
	{"one-cluster", "a rollout to a single cluster", size{1, 5000}, rollout{shape: small}.run},
	{"storm", "every work reports ten statuses at once", size{100, 2000}, storm},
	{"latency", "one status to the hub and one update to an edge, when idle", size{1, 1}, idleLatency},
	{"flood", "a quiet cluster's status while another floods", size{2, 1000}, flood},
	{"audit", "an update to an edge while audits run without a pause", size{100, 2000}, latencyUnderAudit},
	{"busy-hub", "a storm while the hub says 429, and while it is slow", size{100, 2000}, busyHub},
	{"memory", "large works with ten distinct specs", size{100, 10000}, memory{distinct: 10, target: "200", peakTarget: "300"}.run},
	{"memory-distinct", "large works that all differ", size{100, 10000}, memory{}.run},
	{"restart", "the bridge restarts beside a converged fleet", size{100, 2000}, restart},
	{"templates", "a 29 KB template fanned out and edited, beside full copies", size{1000, 0}, templates},
	{"staged", "an edit of that template with no strategy, in a window of 10%, and with values", size{1000, 0}, staged},
	{"fleet", "connected clusters at rest, and then all reconnecting at once", size{10000, 20000}, fleet},
	{"joins", "unknown clusters ask to join, and are accepted", size{1000, 0}, joins},
	{"renewals", "every edge renews at once, while heartbeats and works are timed", size{10000, 1}, renewals},
	{"profiles", "a change on every edge reaches its ClusterProfile", size{1000, 0}, profileSync},
	{"addons", "add-ons, counted as works, reach their edges and report a status", size{100, 2000}, addOns},
	{"edge-library", "the same with one agent holding them all", size{1, 1000}, addOns},
	{realEdgeScenario, "our agent, the stock one and a bare client on a real edge; needs --real", size{1, 100}, realEdge},
}

func chooseScenarios(names []string, realPrograms bool) ([]scenario, error) {
	if slices.Contains(names, realEdgeScenario) && !realPrograms {
		return nil, fmt.Errorf("%s needs --real, because the embedded API server has no Deployments", realEdgeScenario)
	}
	if slices.Contains(names, "all") {
		return slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return s.name == realEdgeScenario && !realPrograms }), nil
	}
	if len(names) == 0 {
		names = []string{"rollout", "storm"}
	}
	var chosen []scenario
	for _, name := range names {
		i := slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no scenario %q: --help lists them", name)
		}
		chosen = append(chosen, scenarios[i])
	}
	return chosen, nil
}

func describeScenarios() string {
	lines := []string{fmt.Sprintf("%-18s %8s %6s", "Scenarios:", "clusters", "works")}
	for _, s := range scenarios {
		lines = append(lines, fmt.Sprintf("  %-16s %8d %6d  %s", s.name, s.size.clusters, s.size.works, s.about))
	}
	return strings.Join(lines, "\n")
}
