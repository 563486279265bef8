package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// The pause before each sample outlasts TCP's delayed acknowledgements, so that the links are idle.
const samplePause = 60 * time.Millisecond

// A probe takes its i-th sample.
type probe func(ctx context.Context, i int) (time.Duration, error)

// sample takes turns between probes, so that noise hits all of them alike.
func (r *rig) sample(ctx context.Context, probes ...probe) ([]latencies, error) {
	all := make([]latencies, len(probes))
	_, err := r.measure(ctx, func() error {
		for i := range r.samples {
			r.out.progress("samples: %d of %d", i, r.samples)
			for p, take := range probes {
				if err := r.idle(ctx, "", samplePause); err != nil {
					return err
				}
				latency, err := take(ctx, i)
				if err != nil {
					return err
				}
				all[p] = append(all[p], latency)
			}
		}
		return nil
	})
	return all, err
}

// statusProbe times a status from its edge to a watcher of the hub.
func (r *rig) statusProbe(k key) probe {
	return func(ctx context.Context, i int) (time.Duration, error) {
		note := fmt.Sprint("sample ", i)
		return r.timeTo(ctx, "a sample", r.works.expectOne(k, noted(note)), func() error {
			r.edges.report(k, note)
			return nil
		})
	}
}

// updateProbe times an edit from the start of the user's request to its edge.
func (r *rig) updateProbe(k key) probe {
	return func(ctx context.Context, i int) (time.Duration, error) {
		settled := r.works.expectOne(k, availableAt(int64(i)+2))
		latency, err := r.timeTo(ctx, "a sample", r.edges.expectSpec(k), func() error {
			_, err := r.editWork(ctx, k, small, i)
			return err
		})
		if err != nil {
			return 0, err
		}
		return latency, r.await(ctx, "the status of an edit", settled)
	}
}

// bareProbes time the same two writes on a work that no edge has, until a watcher sees them.
func (r *rig) bareProbes(ctx context.Context) (status, update probe, err error) {
	k := key{"floor", "floor"}
	if err := r.addNamespace(ctx, k.namespace); err != nil {
		return nil, nil, err
	}
	work, err := r.api.create(ctx, kube.Works, k, fields{"spec": small.spec(0)})
	status = func(ctx context.Context, i int) (time.Duration, error) {
		note := fmt.Sprint("sample ", i)
		return r.timeTo(ctx, "a sample", r.works.expectOne(k, noted(note)), func() (err error) {
			work, err = r.putWorkStatus(ctx, work, small, note)
			return err
		})
	}
	update = func(ctx context.Context, i int) (time.Duration, error) {
		edited := r.works.expectOne(k, func(o *object) bool { return o.Metadata.Generation == int64(i)+2 })
		return r.timeTo(ctx, "a sample", edited, func() (err error) {
			work, err = r.editWork(ctx, k, small, i)
			return err
		})
	}
	return status, update, err
}

func idleLatency(ctx context.Context, b *bench) error { return latency(ctx, b, "1") }

// latencyUnderAudit shows whether live changes go before audit traffic.
func latencyUnderAudit(ctx context.Context, b *bench) error {
	return latency(ctx, b, "", "--audit-interval=1s")
}

func latency(ctx context.Context, b *bench, target string, bridgeArgs ...string) error {
	return b.onRig(ctx, func(ctx context.Context, r *rig) error {
		if err := r.converge(ctx, workload{shape: small}, bridgeArgs...); err != nil {
			return err
		}
		bareStatus, bareUpdate, err := r.bareProbes(ctx)
		if err != nil {
			return err
		}
		all, err := r.sample(ctx, r.statusProbe(r.workKey(0)), bareStatus, r.updateProbe(r.workKey(0)), bareUpdate)
		if err != nil {
			return err
		}
		for i, name := range []string{"status to hub", "update to edge"} {
			bridged, bare := all[2*i], all[2*i+1]
			b.out.latencies(name, bridged, "")
			b.out.milliseconds(name+", p50 of the bare write", bare.percentile(50), "")
			b.out.milliseconds(name+", p50 over the bare write", bridged.percentile(50)-bare.percentile(50), target)
		}
		return r.verifyWorks(ctx)
	})
}

// flood has the first cluster report statuses without a pause, and samples the last cluster's.
func flood(ctx context.Context, b *bench) error {
	if b.size.clusters < 2 || b.size.works < b.size.clusters {
		return fmt.Errorf("%s needs two clusters or more, and a work for each", b.name)
	}
	return b.onRig(ctx, func(ctx context.Context, r *rig) error {
		if err := r.converge(ctx, workload{shape: small}); err != nil {
			return err
		}
		var noisy []key
		for i := 0; i < r.size.works; i += r.size.clusters {
			noisy = append(noisy, r.workKey(i))
		}
		flooding, stop := context.WithCancel(ctx)
		defer stop()
		achieved := make(chan float64, 1)
		go func() { achieved <- r.floodStatuses(flooding, noisy) }()
		all, err := r.sample(ctx, r.statusProbe(r.workKey(r.size.clusters-1)))
		if err != nil {
			return err
		}
		stop()
		b.out.figure("flood", <-achieved, "/s", "")
		b.out.latencies("the quiet cluster's status to hub", all[0], "100")

		for _, k := range noisy {
			r.edges.report(k, "final")
		}
		if err := r.await(ctx, "the flood's final statuses", r.works.expect(len(noisy), noted("final"))); err != nil {
			return err
		}
		return r.verifyWorks(ctx)
	})
}

// floodStatuses runs until ctx ends, and returns the rate that the broker took.
func (r *rig) floodStatuses(ctx context.Context, works []key) float64 {
	const backlog = 100
	limiter := rate.NewLimiter(rate.Limit(r.floodRate), backlog)
	outbox := r.edges.clusters[works[0].namespace].outbox
	start, sent := time.Now(), 0
	for limiter.Wait(ctx) == nil {
		if outbox.Len() < backlog {
			r.edges.report(works[sent%len(works)], fmt.Sprint("flood ", sent))
			sent++
		}
	}
	return float64(sent) / time.Since(start).Seconds()
}
