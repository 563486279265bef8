package main

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/credentials"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/agent"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
)

// memoryStore stands in for an edge's Secret.
type memoryStore struct{ files credentials.Files }

func (m *memoryStore) Load(context.Context) (credentials.Files, error) { return m.files, nil }
func (m *memoryStore) Save(_ context.Context, files credentials.Files) error {
	m.files = files
	return nil
}

// dueKeeper returns the real keeper of an edge whose certificate is about to end.
func dueKeeper(ctx context.Context, issuer *trust.Issuer, name string) (*credentials.Keeper, error) {
	key, pem, err := trust.NewKey()
	if err != nil {
		return nil, err
	}
	chain, _, err := issuer.Issue(name, key.Public(), time.Now())
	if err != nil {
		return nil, err
	}
	return credentials.New(ctx, credentials.Config{
		Cluster: name, Source: source, Store: &memoryStore{credentials.Files{"own.key": pem, "own.subject": []byte(name)}}, Log: slog.New(slog.DiscardHandler),
		Broker: broker.Config{CA: broker.Secret{Data: issuer.Bundle.PEM()}, Cert: broker.Secret{Data: chain.PEM()}, Key: broker.Secret{Data: pem}},
	})
}

// renewals times works and cluster statuses, which count as heartbeats, before and while every edge renews.
func renewals(ctx context.Context, b *bench) error {
	return b.onRig(ctx, func(ctx context.Context, r *rig) error {
		ca, err := pki.OpenOrCreate(filepath.Join(r.dir, "pki"))
		if err != nil {
			return err
		}
		id, err := ca.IssueIssuer()
		if err != nil {
			return err
		}
		issuer, err := pki.ReadIssuer(id.Dir, 24*time.Hour)
		if err != nil {
			return err
		}
		if err := r.converge(ctx, workload{shape: small}, "--issuer", id.Dir); err != nil {
			return err
		}
		keepers := map[string]*credentials.Keeper{}
		for i := range r.size.clusters {
			if keepers[clusterName(i)], err = dueKeeper(ctx, issuer, clusterName(i)); err != nil {
				return err
			}
		}
		clusters, err := r.bringOnline(ctx, func(c *agent.Config) { c.OnCertificate = keepers[c.Cluster].Receive })
		if err != nil {
			return err
		}
		return r.timeRenewals(ctx, clusters, keepers)
	})
}

func (r *rig) timeRenewals(ctx context.Context, clusters *view, keepers map[string]*credentials.Keeper) error {
	round := 0
	update, status := r.updateProbe(r.workKey(0)), r.statusProbe(r.workKey(0))
	probes := []probe{
		func(ctx context.Context, _ int) (time.Duration, error) { round++; return update(ctx, round-1) },
		func(ctx context.Context, _ int) (time.Duration, error) { return status(ctx, round) },
		func(ctx context.Context, _ int) (time.Duration, error) {
			version := fmt.Sprint("v1.", round)
			shown := clusters.expectOne(key{name: clusterName(0)}, func(o *object) bool { return o.Status.Version.Kubernetes == version })
			return r.timeTo(ctx, "a sample", shown, func() error {
				return r.agents[0].SetStatus(clusterv1.ManagedClusterStatus{Version: clusterv1.ManagedClusterVersion{Kubernetes: version}})
			})
		},
	}
	before, err := r.sample(ctx, probes...)
	if err != nil {
		return err
	}

	seenOffline, due := clusters.countFailures(online), time.Now().Add(48*time.Hour)
	renewed := r.observe(ctx, kube.Identities).expect(r.size.clusters, func(o *object) bool {
		return o.Status.Key != "" && o.Status.Expires.After(due)
	})
	var during []latencies
	started := time.Now()
	c, err := r.measure(ctx, func() (err error) {
		for i, a := range r.agents {
			r.running.Go(func() { keepers[clusterName(i)].Run(ctx, a) })
		}
		during, err = r.sample(ctx, probes...)
		return err
	}, r.awaiting(ctx, "edges renewed", renewed))
	if err != nil {
		return err
	}
	r.out.seconds("until every renewal is confirmed", renewed.at.Sub(started), "")
	for i, name := range []string{"update to edge", "status to hub", "cluster's status to hub"} {
		r.out.latencies(name+", before", before[i], "")
		r.out.latencies(name+", meanwhile", during[i], "")
	}
	r.out.count("clusters falsely offline", seenOffline(), "0")
	r.out.bridgeCost(c, "")
	return r.verifyWorks(ctx)
}
