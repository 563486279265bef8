package main

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/agent"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// startAgents runs the real edge library for each cluster, on a connection of its own.
func (r *rig) startAgents(ctx context.Context, edits ...func(*agent.Config)) error {
	for i := range r.size.clusters {
		config := agent.Config{Cluster: clusterName(i), Source: source, Broker: r.mqtt}
		for _, edit := range edits {
			edit(&config)
		}
		a, err := agent.New(config)
		if err != nil {
			return err
		}
		r.agents = append(r.agents, a)
		r.running.Go(func() { r.fault.note(a.Run(ctx)) })
	}
	return nil
}

// bringOnline starts the agents of a served fleet, and returns a view of its clusters.
func (r *rig) bringOnline(ctx context.Context, edits ...func(*agent.Config)) (*view, error) {
	clusters := r.observe(ctx, kube.Clusters)
	return clusters, inOrder(
		func() error { return r.startAgents(ctx, edits...) },
		r.awaiting(ctx, "clusters online", clusters.expect(r.size.clusters, online)),
		func() error { return r.awaitQuietHub(ctx) },
	)
}

func online(o *object) bool {
	return meta.IsStatusConditionTrue(o.Status.Conditions, v1alpha1.ConditionConnected) &&
		meta.IsStatusConditionTrue(o.Status.Conditions, clusterv1.ManagedClusterConditionAvailable)
}
