package main

import (
	"context"
	"fmt"
	"time"
)

const stormRounds = 10

// storm has every work report many statuses at once. Only the last needs to be written.
func storm(ctx context.Context, b *bench) error {
	floor, err := stormFloor(ctx, b)
	if err != nil {
		return err
	}
	return b.onRig(ctx, func(ctx context.Context, r *rig) error {
		if err := r.converge(ctx, workload{shape: small}); err != nil {
			return err
		}
		done := r.works.expect(r.size.works, noted("final"))
		c, err := r.measure(ctx, func() error {
			for round := range stormRounds - 1 {
				r.reportAll(fmt.Sprint("round ", round))
			}
			r.reportAll("final")
			return r.await(ctx, "final statuses", done)
		})
		if err != nil {
			return err
		}
		b.out.besideFloor(c.elapsed, floor, "1.6")
		b.out.figure("hub writes a work", float64(c.writes)/float64(r.size.works), "", "")
		b.out.bridgeCost(c, "")
		// An earlier status that is still on its way would overwrite a final one.
		if err := r.awaitQuietHub(ctx); err != nil {
			return err
		}
		return r.verifyWorks(ctx)
	})
}

func (r *rig) reportAll(note string) {
	for i := range r.size.works {
		r.edges.report(r.workKey(i), note)
	}
}

func stormFloor(ctx context.Context, b *bench) (elapsed time.Duration, err error) {
	err = b.onRig(ctx, func(ctx context.Context, r *rig) error {
		if err := r.addClusters(ctx); err != nil {
			return err
		}
		works, err := r.createWorks(ctx, workload{shape: small})
		if err != nil {
			return err
		}
		// The first pass leaves the works as a rollout would. The second is the floor.
		for _, note := range []string{"", "final"} {
			elapsed, err = r.timeFloor(ctx, r.works.expect(len(works), noted(note)), func(ctx context.Context, i int) (err error) {
				works[i], err = r.putWorkStatus(ctx, works[i], small, note)
				return err
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	return elapsed, err
}
