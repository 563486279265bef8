package main

import (
	"context"
	"time"

	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// rollout times works from new to their final status. Creating them is the
// user's cost and not the bridge's, so it is timed, for the floor too, only if live.
type rollout struct {
	shape             shape
	live              bool
	target, cpuTarget string
}

func (s rollout) run(ctx context.Context, b *bench) error {
	w := workload{shape: s.shape}
	floor, err := s.floor(ctx, b, w)
	if err != nil {
		return err
	}
	return b.onRig(ctx, func(ctx context.Context, r *rig) error {
		if err := r.serve(ctx); err != nil {
			return err
		}
		create := func() error {
			_, err := r.createWorks(ctx, w)
			return err
		}
		begin := create
		if !s.live {
			if err := inOrder(r.stopBridge, create); err != nil {
				return err
			}
			begin = func() error { return r.startBridge(ctx) }
		}
		done := r.works.expect(r.size.works, available)
		c, err := r.measure(ctx, begin, r.awaiting(ctx, "works available", done))
		if err != nil {
			return err
		}
		b.out.besideFloor(c.elapsed, floor, s.target)
		b.out.figure("hub writes a work", float64(c.writes)/float64(r.size.works), "", "2.2")
		b.out.bridgeCost(c, s.cpuTarget)
		return r.verifyWorks(ctx)
	})
}

// floor writes a finalizer and one status to each work.
func (s rollout) floor(ctx context.Context, b *bench, w workload) (elapsed time.Duration, err error) {
	err = b.onRig(ctx, func(ctx context.Context, r *rig) error {
		err := r.addClusters(ctx)
		if err == nil && !s.live {
			_, err = r.createWorks(ctx, w)
		}
		if err != nil {
			return err
		}
		elapsed, err = r.timeFloor(ctx, r.works.expect(r.size.works, available), func(ctx context.Context, i int) error {
			if s.live {
				if _, err := r.createWork(ctx, w, i); err != nil {
					return err
				}
			}
			work, err := r.api.patch(ctx, kube.Works, r.workKey(i), fields{"metadata": fields{"finalizers": []string{workv1.ManifestWorkFinalizer}}})
			if err == nil {
				_, err = r.putWorkStatus(ctx, work, s.shape, "")
			}
			return err
		})
		return err
	})
	return elapsed, err
}
