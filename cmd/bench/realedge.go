package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// edgeSamples is few, because one can take the stock agent ten seconds.
	edgeSamples = 5
	// driftPatience bounds the wait for a repair, which takes the stock agent five minutes.
	driftPatience = 10 * time.Second
)

// A score is what contenders are compared by.
type score struct {
	rollout, edit time.Duration
	rss           uint64
}

func checkEdgeOptions(opts options, chosen []scenario) (err error) {
	switch wanted := slices.ContainsFunc(chosen, func(s scenario) bool { return s.name == realEdgeScenario }); {
	case !wanted && (opts.stockAgent != "" || opts.manifests != len(appParts)):
		return errors.New("--stock-agent and --manifests are only for the scenario edge")
	case wanted && opts.clusters > 1:
		return errors.New("the scenario edge has one cluster, so leave out --clusters")
	case opts.manifests < len(appParts):
		return errors.New("--manifests must be at least 3: a ConfigMap, a ServiceAccount and a Deployment")
	case opts.stockAgent != "":
		_, err = exec.LookPath(opts.stockAgent)
	}
	return err
}

// realEdge has each contender roll out, edit, keep and delete the same apps.
func realEdge(ctx context.Context, b *bench) error {
	contenders := []contender{bareClient, ownAgent}
	if b.stockAgent != "" {
		contenders = append(contenders, stockUnlimited, stockShipped)
	}
	b.out.count("manifests a work", b.manifests, "")
	scores := map[contender]score{}
	for _, c := range contenders {
		err := b.onSite(ctx, c, func(ctx context.Context, s *site) (err error) {
			scores[c], err = s.compete(ctx, apps{"work", b.size.works, b.manifests})
			return err
		})
		if err != nil {
			return fmt.Errorf("%s: %w", c, err)
		}
	}
	ours := scores[ownAgent]
	b.out.figure("rollout: ours / bare", float64(ours.rollout)/float64(scores[bareClient].rollout), "x", "")
	b.out.figure("edit: ours / bare", float64(ours.edit)/float64(scores[bareClient].edit), "x", "")
	for _, c := range contenders[2:] {
		target := map[contender]string{stockUnlimited: "0.5", stockShipped: "0.2"}[c]
		b.out.figure("rollout: ours / "+string(c), float64(ours.rollout)/float64(scores[c].rollout), "x", target)
		b.out.figure("edit: ours / "+string(c), float64(ours.edit)/float64(scores[c].edit), "x", target)
		b.out.figure("RSS: ours / "+string(c), float64(ours.rss)/float64(scores[c].rss), "x", "0.5")
	}
	return nil
}

func (s *site) compete(ctx context.Context, a apps) (result score, err error) {
	warmUp := apps{"warm-up", 1, len(appParts)}
	steps := []func() error{
		func() error { return s.bringTo(ctx, warmUp, created) },
		func() error { return s.bringTo(ctx, warmUp, deleted) },
		func() error { return s.awaitQuiet(ctx, s.server, kindsForWorks) },
		func() error { return s.phase(ctx, "rollout", a, created, &result.rollout) },
		func() error { return s.phase(ctx, "edit", a, edited, &result.edit) },
	}
	if s.contender != bareClient {
		steps = append(steps,
			func() error { return s.rest(ctx, &result.rss) },
			func() error { return s.timeStatuses(ctx, a) },
			func() error { return s.timeRepairs(ctx, a) },
		)
	}
	err = inOrder(append(steps, func() error { return s.phase(ctx, "deletion", a, deleted, new(time.Duration)) })...)
	return result, err
}

func (s *site) label(figure string) string { return string(s.contender) + ": " + figure }

func (s *site) target(value string) string {
	if s.contender != ownAgent {
		return ""
	}
	return value
}

// phase reports the time and the cost of one version, and checks the edge.
func (s *site) phase(ctx context.Context, name string, a apps, version int, elapsed *time.Duration) error {
	var before, after, settled tally
	err := inOrder(
		s.tallying(ctx, &before),
		func() error {
			stopProfiling := s.profile(ctx)
			return errors.Join(timed(elapsed, func() error { return s.bringTo(ctx, a, version) })(), stopProfiling())
		},
		s.tallying(ctx, &after),
		func() error { return a.verify(ctx, s.edge, version) },
		// Late writes count. Late reads and CPU do not, since an agent that polls never ends them.
		func() error { return s.awaitQuiet(ctx, s.server, kindsForWorks) },
		s.tallying(ctx, &settled),
	)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	name = s.label(name)
	s.out.seconds(name, *elapsed, "")
	if s.contender != bareClient {
		s.out.seconds(name+", agent CPU", after.agents.CPU-before.agents.CPU, "")
		s.out.seconds(name+", hub API server CPU", after.hubCPU-before.hubCPU, "")
	}
	s.out.seconds(name+", edge API server CPU", after.serverCPU-before.serverCPU, "")
	s.out.count(name+", writes", settled.writes-before.writes, "")
	s.out.count(name+", reads", after.reads-before.reads, "")
	return nil
}

func (s *site) tallying(ctx context.Context, t *tally) func() error {
	return func() (err error) {
		*t, err = s.tally(ctx)
		return err
	}
}

func (s *site) rest(ctx context.Context, rss *uint64) error {
	var before, after tally
	var elapsed time.Duration
	// Long enough for every timer of a work to fire.
	wait := func() error { return s.idle(ctx, "at rest", cmp.Or(s.watch, 30*time.Second)) }
	if err := inOrder(s.tallying(ctx, &before), timed(&elapsed, wait, s.tallying(ctx, &after))); err != nil {
		return err
	}
	*rss = after.agents.RSS
	s.out.figure(s.label("at rest, requests for works"), float64(after.writes+after.reads-before.writes-before.reads)/elapsed.Seconds(), "/s", s.target("0"))
	s.out.figure(s.label("at rest, all other requests"), float64(after.otherRequests-before.otherRequests)/elapsed.Seconds(), "/s", "")
	s.out.figure(s.label("at rest, agent CPU"), 100*(after.agents.CPU-before.agents.CPU).Seconds()/elapsed.Seconds(), "%", "")
	s.out.megabytes(s.label("RSS"), after.agents.RSS, "")
	s.out.megabytes(s.label("peak RSS"), after.agents.PeakRSS, "")
	return nil
}

// slowest takes a sample on each of the first few manifests, and returns the longest.
func (s *site) slowest(manifests []manifest, take func(int, manifest) (time.Duration, error)) (longest time.Duration, err error) {
	for i, m := range manifests[:min(edgeSamples, s.samples, len(manifests))] {
		sample, err := take(i, m)
		if err != nil {
			return 0, err
		}
		longest = max(longest, sample)
	}
	return longest, nil
}

// timeStatuses plays a Deployment's controller, and waits for the feedback on the hub.
func (s *site) timeStatuses(ctx context.Context, a apps) error {
	longest, err := s.slowest(a.ofKind(deployments, edited), func(i int, m manifest) (time.Duration, error) {
		replicas := int64(i + 1)
		reported := s.works.expectOne(m.work, func(o *object) bool { return slices.Contains(o.feedback(), replicas) })
		return s.timeTo(ctx, "a status", reported, func() error {
			request := s.edge.request(http.MethodPatch, m.kind, m.namespace).Name(m.name).SubResource("status")
			_, err := s.edge.write(ctx, request, string(types.MergePatchType), fields{"status": fields{"replicas": replicas}})
			return err
		})
	})
	if err == nil {
		s.out.seconds(s.label("status to hub"), longest, s.target("1"))
	}
	return err
}

// timeRepairs changes a value of a ConfigMap, and waits for it to come back.
func (s *site) timeRepairs(ctx context.Context, a apps) error {
	longest, err := s.slowest(a.ofKind(configMaps, edited), func(_ int, m manifest) (elapsed time.Duration, err error) {
		ctx, cancel := context.WithTimeout(ctx, driftPatience)
		defer cancel()
		err = timed(&elapsed, func() error {
			_, err := s.edge.patch(ctx, m.kind, m.key, fields{"data": fields{"version": "drifted"}})
			return err
		}, s.polling(ctx, "a repair", 1, func(int) bool {
			var have struct {
				Data map[string]string `json:"data"`
			}
			data, err := s.edge.request(http.MethodGet, m.kind, m.namespace).Name(m.name).DoRaw(ctx)
			return err == nil && json.Unmarshal(data, &have) == nil && have.Data["version"] == fmt.Sprint(edited)
		}))()
		return elapsed, err
	})
	switch name := s.label("drift repaired"); {
	case err == nil:
		s.out.seconds(name, longest, s.target("2"))
	case errors.Is(err, context.DeadlineExceeded):
		s.out.over(name, driftPatience)
		return nil
	}
	return err
}
