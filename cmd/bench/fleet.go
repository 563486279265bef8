package main

import (
	"cmp"
	"context"
	"time"
)

// fleet measures many connected clusters at rest, and then all reconnecting after a restart of the broker.
func fleet(ctx context.Context, b *bench) error {
	return b.onRig(ctx, func(ctx context.Context, r *rig) error {
		if err := r.converge(ctx, workload{shape: small}); err != nil {
			return err
		}
		clusters, err := r.bringOnline(ctx)
		if err != nil {
			return err
		}
		if err := r.atRest(ctx, clusters); err != nil {
			return err
		}
		return r.reconnect(ctx, clusters)
	})
}

func (r *rig) atRest(ctx context.Context, clusters *view) error {
	seenOffline := clusters.countFailures(online)
	// Long enough for every cluster to heartbeat twice.
	c, err := r.measure(ctx, func() error { return r.idle(ctx, "at rest", cmp.Or(r.watch, 2*time.Minute)) })
	if err != nil {
		return err
	}
	r.out.figure("at rest: bridge CPU, of one core", 100*c.CPU.Seconds()/c.elapsed.Seconds(), "%", "10")
	r.out.megabytes("at rest: bridge RSS", c.RSS, "400")
	r.out.figure("at rest: hub writes", float64(c.writes)/c.elapsed.Seconds(), "/s", "")
	r.out.count("at rest: clusters falsely offline", seenOffline(), "0")
	return nil
}

// reconnect edits one work in a hundred during the outage, so that there is something to converge on.
func (r *rig) reconnect(ctx context.Context, clusters *view) error {
	seenOffline := clusters.countFailures(online)
	edits := max(1, r.size.works/100)
	r.broker.Kill()
	err := inOrder(
		r.polling(ctx, "agents disconnected", len(r.agents), func(i int) bool { return !r.agents[i].Connected() }),
		func() error {
			return r.parallel(ctx, "editing works", edits, func(ctx context.Context, i int) error {
				_, err := r.editWork(ctx, r.workKey(i*r.size.works/edits), small, 0)
				return err
			})
		},
	)
	if err != nil {
		return err
	}

	r.edges.unchangedSpecs.Store(0)
	var converged time.Duration
	c, err := r.measure(ctx, timed(&converged,
		func() error { return r.broker.Restart(ctx) },
		r.awaiting(ctx, "work agents connected", r.edges.expectConnections()),
		r.polling(ctx, "agents connected", len(r.agents), func(i int) bool { return r.agents[i].Connected() }),
		r.awaiting(ctx, "edits delivered", r.works.expect(edits, availableAt(2))),
		func() error { return r.await(ctx, "clusters online", clusters.expect(r.size.clusters, online)) },
	), r.watching(ctx))
	if err != nil {
		return err
	}
	r.out.seconds("reconnect: time to converge", converged, "60")
	r.out.count("reconnect: unchanged specs resent", int(r.edges.unchangedSpecs.Load()), "0")
	r.out.count("reconnect: clusters shown offline", seenOffline(), "")
	r.out.count("reconnect: hub writes", c.writes, "")
	r.out.seconds("reconnect: bridge CPU", c.CPU, "")
	r.out.megabytes("the whole run: bridge peak RSS", c.PeakRSS, "")
	return r.verifyWorks(ctx)
}
