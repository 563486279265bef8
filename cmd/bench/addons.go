package main

import (
	"context"
	"time"

	"github.com/go-json-experiment/json"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	addonclient "open-cluster-management.io/api/client/addon/clientset/versioned/typed/addon/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

var addOnStatus = fields{"conditions": []metav1.Condition{
	{Type: "Available", Status: metav1.ConditionTrue, Reason: "Healthy", Message: "It runs", LastTransitionTime: transitionTime},
}}

func addOnAvailable(o *object) bool {
	return meta.IsStatusConditionTrue(o.Status.Conditions, "Available")
}

// addOns times add-ons to the edge library's store, its reads, and a status for each back to the hub.
// They take the place of works in the scenario's size.
func addOns(ctx context.Context, b *bench) error {
	n := b.size.works
	floor, err := statusFloor(ctx, b, kube.AddOns, n, fields{}, addOnStatus, addOnAvailable)
	if err != nil {
		return err
	}
	patch, err := json.Marshal(fields{"status": addOnStatus})
	if err != nil {
		return err
	}
	return b.onRig(ctx, func(ctx context.Context, r *rig) error {
		onHub := r.observe(ctx, kube.AddOns)
		if err := r.serve(ctx); err != nil {
			return err
		}
		if _, err := r.bringOnline(ctx); err != nil {
			return err
		}
		if err := r.deliverAddOns(ctx); err != nil {
			return err
		}
		c, err := r.measure(ctx,
			func() error {
				return r.parallel(ctx, "patching", n, func(ctx context.Context, i int) error {
					_, err := r.addOnClient(i).Patch(ctx, r.workKey(i).name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
					return err
				})
			},
			r.awaiting(ctx, "add-on statuses", onHub.expect(n, addOnAvailable)),
		)
		if err != nil {
			return err
		}
		b.out.besideFloor(c.elapsed, floor, "")
		b.out.figure("hub writes a status", float64(c.writes)/float64(n), "", "")
		b.out.bridgeCost(c, "")
		return nil
	})
}

// addOnClient is the client of the cluster that has the i-th add-on.
func (r *rig) addOnClient(i int) addonclient.ManagedClusterAddOnInterface {
	return r.agents[i%r.size.clusters].AddOns().AddonV1alpha1().ManagedClusterAddOns(r.workKey(i).namespace)
}

func (r *rig) deliverAddOns(ctx context.Context) error {
	n := r.size.works
	get := func(i int) error {
		_, err := r.addOnClient(i).Get(ctx, r.workKey(i).name, metav1.GetOptions{})
		return err
	}
	list := func(i int) error {
		_, err := r.addOnClient(i).List(ctx, metav1.ListOptions{})
		return err
	}
	delivery, err := r.measure(ctx,
		func() error {
			return r.parallel(ctx, "creating add-ons", n, func(ctx context.Context, i int) error {
				_, err := r.api.create(ctx, kube.AddOns, r.workKey(i), fields{"spec": fields{}})
				return err
			})
		},
		r.polling(ctx, "add-ons on edges", n, func(i int) bool { return get(i) == nil }),
	)
	if err != nil {
		return err
	}
	r.out.seconds("create, to the edge library's store", delivery.elapsed, "")

	for _, read := range []struct {
		verb string
		do   func(int) error
	}{{"Get", get}, {"List", list}} {
		start := time.Now()
		for i := range r.samples {
			if err := read.do(i % n); err != nil {
				return err
			}
		}
		r.out.figure("the edge library's "+read.verb, float64(time.Since(start).Microseconds())/float64(r.samples), "µs", "")
	}
	return nil
}
