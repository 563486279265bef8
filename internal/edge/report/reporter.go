// Package report reads a real cluster's health and facts, and gives them to an agent.
package report

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/agent"
)

const (
	interval     = 10 * time.Second
	checkTimeout = 10 * time.Second
	// A cluster that is not Available can lose its workloads, so one failed check is not enough.
	failuresBeforeUnavailable = 3
)

// A Reporter keeps an agent's report up to date.
type Reporter struct {
	Agent  *agent.Agent
	Client *kube.Client // of the edge's own API server
	Log    *slog.Logger

	status   clusterv1.ManagedClusterStatus // what cannot be read now keeps its last value
	failures int
	nodes    *kube.Cache[*node]
}

// Run runs the agent, and reports until ctx ends.
func (r *Reporter) Run(ctx context.Context) error {
	// The agent's first report must be a true one, so nothing is taken on trust at the start.
	r.failures = failuresBeforeUnavailable
	r.checkCluster(ctx)
	go r.followAddOns(ctx)
	go func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				r.checkCluster(ctx)
			}
		}
	}()
	return r.Agent.Run(ctx)
}

// Connected reports whether the agent has its connection to the broker.
func (r *Reporter) Connected() bool { return r.Agent.Connected() }

func (r *Reporter) checkCluster(lifetime context.Context) {
	ctx, cancel := context.WithTimeout(lifetime, checkTimeout)
	defer cancel()
	warn := func(what string, err error) {
		if err != nil && lifetime.Err() == nil {
			r.Log.Warn("cannot report the cluster's "+what, "error", err)
		}
	}
	if _, err := r.Client.Raw(ctx, "/livez"); err == nil {
		r.failures, r.status.Conditions = 0, nil
		warn("version", r.readVersion(ctx))
		warn("claims", r.readClaims(ctx))
		warn("nodes", r.readNodes(ctx, lifetime))
	} else if lifetime.Err() == nil {
		r.Log.Warn("the cluster's API server is not healthy", "error", err)
		// The message stays the same while the fault does, or each check would be a write on the hub.
		message := "The cluster's API server does not answer."
		if reason := apierrors.ReasonForError(err); reason != "" {
			message = fmt.Sprintf("The cluster's API server fails its liveness check (%s).", reason)
		}
		if r.failures++; r.failures >= failuresBeforeUnavailable {
			r.status.Conditions = []metav1.Condition{{Type: clusterv1.ManagedClusterConditionAvailable,
				Status: metav1.ConditionFalse, Reason: "ManagedClusterKubeAPIServerUnavailable", Message: message}}
		}
	}
	if err := r.Agent.SetStatus(r.status); err != nil {
		warn("facts", err)
		warn("health", r.Agent.SetStatus(clusterv1.ManagedClusterStatus{Conditions: r.status.Conditions}))
	}
}

func (r *Reporter) readVersion(ctx context.Context) error {
	reply, err := r.Client.Raw(ctx, "/version")
	if err != nil {
		return err
	}
	info, err := kube.JSON[version.Info](reply)
	if err == nil {
		r.status.Version.Kubernetes = info.GitVersion
	}
	return err
}
