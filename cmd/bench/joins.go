package main

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

func exists(*object) bool { return true }

// joins times unknown clusters from their agents' start to pending, and from acceptance to online with a profile.
func joins(ctx context.Context, b *bench) error {
	n := b.size.clusters
	var floor time.Duration
	err := b.onRig(ctx, func(ctx context.Context, r *rig) (err error) {
		floor, err = r.timeFloor(ctx, r.observe(ctx, kube.Clusters).expect(n, exists), r.createCluster)
		return err
	})
	if err != nil {
		return err
	}
	return b.onRig(ctx, func(ctx context.Context, r *rig) error {
		clusters, profiles := r.observe(ctx, kube.Clusters), r.observe(ctx, kube.Profiles)
		if err := r.startBridge(ctx, fmt.Sprint("--max-pending-clusters=", n)); err != nil {
			return err
		}
		asked, err := r.measure(ctx,
			func() error { return r.startAgents(ctx) },
			r.awaiting(ctx, "clusters pending", clusters.expect(n, exists)),
		)
		if err != nil {
			return err
		}
		b.out.besideFloor(asked.elapsed, floor, "")

		accepted, err := r.measure(ctx,
			func() error {
				return r.parallel(ctx, "accepting", n, func(ctx context.Context, i int) error {
					_, err := r.api.patch(ctx, kube.Clusters, key{name: clusterName(i)}, fields{"spec": fields{"hubAcceptsClient": true}})
					return err
				})
			},
			r.awaiting(ctx, "clusters online", clusters.expect(n, online)),
			r.awaiting(ctx, "profiles healthy", profiles.expect(n, func(o *object) bool {
				return meta.IsStatusConditionTrue(o.Status.Conditions, "ControlPlaneHealthy")
			})),
			r.polling(ctx, "agents told", n, func(i int) bool { return r.agents[i].Accepted() }),
		)
		if err != nil {
			return err
		}
		b.out.seconds("acceptance to online with a profile", accepted.elapsed, "")
		b.out.figure("hub writes a cluster", float64(asked.writes+accepted.writes)/float64(n), "", "")
		accepted.CPU += asked.CPU
		b.out.bridgeCost(accepted, "")
		return nil
	})
}

const upgraded = "v1.99.0"

func isUpgraded(o *object) bool { return o.Status.Version.Kubernetes == upgraded }

// profileSync has every edge report a new Kubernetes version, and times it to the ClusterProfiles.
func profileSync(ctx context.Context, b *bench) error {
	floor, err := profileFloor(ctx, b)
	if err != nil {
		return err
	}
	return b.onRig(ctx, func(ctx context.Context, r *rig) error {
		profiles := r.observe(ctx, kube.Profiles)
		if err := r.serve(ctx); err != nil {
			return err
		}
		clusters, err := r.bringOnline(ctx)
		if err != nil {
			return err
		}
		c, err := r.measure(ctx,
			func() error {
				return r.parallel(ctx, "reporting", len(r.agents), func(_ context.Context, i int) error {
					return r.agents[i].SetStatus(clusterv1.ManagedClusterStatus{Version: clusterv1.ManagedClusterVersion{Kubernetes: upgraded}})
				})
			},
			r.awaiting(ctx, "clusters upgraded", clusters.expect(r.size.clusters, isUpgraded)),
			r.awaiting(ctx, "profiles upgraded", profiles.expect(r.size.clusters, isUpgraded)),
		)
		if err != nil {
			return err
		}
		b.out.besideFloor(c.elapsed, floor, "")
		b.out.figure("hub writes a cluster", float64(c.writes)/float64(r.size.clusters), "", "")
		b.out.bridgeCost(c, "")
		return nil
	})
}

// profileFloor writes one status to each cluster and one to each profile.
func profileFloor(ctx context.Context, b *bench) (time.Duration, error) {
	status := fields{"version": fields{"kubernetes": upgraded}}
	clusters, err := statusFloor(ctx, b, kube.Clusters, b.size.clusters, fields{"hubAcceptsClient": true}, status, isUpgraded)
	if err != nil {
		return 0, err
	}
	profiles, err := statusFloor(ctx, b, kube.Profiles, b.size.clusters, fields{"clusterManager": fields{"name": "floor"}}, status, isUpgraded)
	return clusters + profiles, err
}

// statusFloor creates n objects on a new hub, and times one status write to each.
func statusFloor(ctx context.Context, b *bench, resource kube.Resource, n int, spec, status fields, done func(*object) bool) (elapsed time.Duration, err error) {
	err = b.onRig(ctx, func(ctx context.Context, r *rig) error {
		namespace := "floor"
		if err := r.addNamespace(ctx, namespace); err != nil {
			return err
		}
		if resource == kube.Clusters {
			namespace = ""
		}
		v, objects := r.observe(ctx, resource), make([]*object, n)
		err := r.parallel(ctx, "creating "+resource.Resource, n, func(ctx context.Context, i int) (err error) {
			objects[i], err = r.api.create(ctx, resource, key{namespace, clusterName(i)}, fields{"spec": spec})
			return err
		})
		if err != nil {
			return err
		}
		elapsed, err = r.timeFloor(ctx, v.expect(n, done), func(ctx context.Context, i int) error {
			_, err := r.api.putStatus(ctx, resource, objects[i], status)
			return err
		})
		return err
	})
	return elapsed, err
}
