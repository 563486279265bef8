package main

import (
	"context"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"time"
)

const slowWrite = 2 * time.Second

// busyHub shows whether the bridge is a good neighbour: how hard it presses a
// hub in trouble while it has a status for every work, and how soon it recovers.
func busyHub(ctx context.Context, b *bench) error {
	return b.onRig(ctx, func(ctx context.Context, r *rig) error {
		r.kubeconfig = filepath.Join(r.dir, "gated.kubeconfig")
		gate, err := r.hub.StartGate(r.kubeconfig)
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, gate.Stop)
		var hub hubTrouble
		gate.Intercept(hub.intercept)
		if err := r.converge(ctx, workload{shape: small}); err != nil {
			return err
		}
		for _, trouble := range []struct {
			name string
			on   *atomic.Bool
		}{{"says 429", &hub.refuse}, {"is slow", &hub.slow}} {
			trouble.on.Store(true)
			r.reportAll(trouble.name)
			// The first period gives the bridge time to notice.
			if err := r.idle(ctx, "the hub "+trouble.name, b.watchTime()); err != nil {
				return err
			}
			hub.writes.Store(0)
			if err := r.idle(ctx, "the hub still "+trouble.name, b.watchTime()); err != nil {
				return err
			}
			b.out.figure("writes tried while the hub "+trouble.name, float64(hub.writes.Load())/b.watchTime().Seconds(), "/s", "")

			trouble.on.Store(false)
			c, err := r.measure(ctx, r.awaiting(ctx, "statuses", r.works.expect(r.size.works, noted(trouble.name))))
			if err != nil {
				return err
			}
			b.out.seconds("recovery after the hub "+trouble.name, c.elapsed, "")
		}
		return r.verifyWorks(ctx)
	})
}

// hubTrouble is what a gate does to the bridge's writes.
type hubTrouble struct {
	refuse, slow atomic.Bool
	writes       atomic.Int64
}

func (t *hubTrouble) intercept(request *http.Request) int {
	if request.Method == http.MethodGet {
		return 0
	}
	t.writes.Add(1)
	if t.refuse.Load() {
		return http.StatusTooManyRequests
	}
	if t.slow.Load() {
		time.Sleep(slowWrite)
	}
	return 0
}
