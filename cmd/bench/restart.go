package main

import (
	"context"
	"time"
)

// restart counts what a bridge does when it starts and there is nothing to do.
func restart(ctx context.Context, b *bench) error {
	return b.onRig(ctx, func(ctx context.Context, r *rig) error {
		if err := r.converge(ctx, workload{shape: small}); err != nil {
			return err
		}
		if err := r.stopBridge(); err != nil {
			return err
		}
		r.edges.unchangedSpecs.Store(0)
		var ready time.Duration
		c, err := r.measure(ctx, timed(&ready, func() error { return r.startBridge(ctx) }), r.watching(ctx))
		if err != nil {
			return err
		}
		b.out.seconds("time to ready", ready, "")
		b.out.count("specs resent", int(r.edges.unchangedSpecs.Load()), "0")
		b.out.count("hub writes", c.writes, "0")
		b.out.bridgeCost(c, "")
		return r.verifyWorks(ctx)
	})
}
