package main

import "context"

// memory reports the bridge's RSS after a rollout of large works, and after a restart, which lists them all.
type memory struct {
	distinct           int
	target, peakTarget string
}

func (s memory) run(ctx context.Context, b *bench) error {
	return b.onRig(ctx, func(ctx context.Context, r *rig) error {
		report := func(when string, steps ...func() error) error {
			c, err := r.measure(ctx, append(steps, r.watching(ctx))...)
			if err == nil {
				b.out.megabytes("RSS after "+when, c.RSS, s.target)
				b.out.megabytes("peak RSS in "+when, c.PeakRSS, s.peakTarget)
			}
			return err
		}
		return inOrder(
			func() error { return r.converge(ctx, workload{shape: large, distinct: s.distinct}) },
			func() error { return report("the rollout") },
			r.stopBridge,
			func() error { return report("a restart", func() error { return r.startBridge(ctx) }) },
			func() error { return r.verifyWorks(ctx) },
		)
	})
}
