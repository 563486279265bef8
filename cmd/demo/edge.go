package main

import (
	"context"
	"log/slog"
	"sync"

	"k8s.io/apimachinery/pkg/api/resource"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/simedge"
	"github.com/ocm-mqtt-bridge/bridge/pkg/agent"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

// The demo's clusters, and the env label of each.
var (
	edgeNames = []string{"edge-1", "edge-2", "edge-3"}
	envs      = map[string]string{"edge-1": "prod", "edge-2": "test", "edge-3": "prod"}
)

// startEdge runs an edge's two programs until ctx ends: the real agent library,
// which joins and heartbeats, and a simulator of the work agent and its cluster.
func startEdge(ctx context.Context, running *sync.WaitGroup, name string, config broker.Config, log *slog.Logger) (*simedge.Edge, error) {
	a, err := agent.New(agent.Config{Cluster: name, Broker: config, Log: log})
	if err != nil {
		return nil, err
	}
	err = a.SetStatus(clusterv1.ManagedClusterStatus{
		Version:       clusterv1.ManagedClusterVersion{Kubernetes: "v1.34.0+simulated"},
		Capacity:      clusterv1.ResourceList{clusterv1.ResourceCPU: resource.MustParse("4")},
		ClusterClaims: []clusterv1.ManagedClusterClaim{{Name: "platform.open-cluster-management.io", Value: "Simulated"}},
	})
	if err != nil {
		return nil, err
	}
	running.Go(func() {
		if err := a.Run(ctx); err != nil {
			slog.Error("the agent stopped", "edge", name, "error", err)
		}
	})
	return simedge.Start(ctx, simedge.Options{Config: simedge.Config{Cluster: name}, Broker: config})
}
