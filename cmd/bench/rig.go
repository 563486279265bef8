package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"go.yaml.in/yaml/v3"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/agent"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const source = "hub"

// noIdentityLease stops an API server's own lease, which would count among the requests.
const noIdentityLease = "--feature-gates=APIServerIdentity=false"

// A rig is a fresh hub and broker. The floor and the bridge each get their own,
// so that neither inherits the other's data.
type rig struct {
	*bench
	hub        *testbed.Hub
	api        *apiClient
	works      *view
	broker     *testbed.Broker
	clientCert testbed.KeyPair
	mqttConfig string        // the file that the bridge reads
	mqtt       broker.Config // the same settings, for the edges
	kubeconfig string        // the bridge's
	process    *testbed.Process
	pprofAddr  string
	edges      *edges
	agents     []*agent.Agent
	running    sync.WaitGroup // the agents
	fault      firstFault
}

// firstFault keeps the first error that an edge met in the background.
type firstFault struct{ atomic.Pointer[error] }

func (f *firstFault) note(err error) {
	if err != nil {
		f.CompareAndSwap(nil, &err)
	}
}

// onRig runs steps on a new rig, and then ends everything that they started with its context.
func (b *bench) onRig(ctx context.Context, steps func(context.Context, *rig) error) error {
	b.out.progress("starting the hub and the broker")
	r := &rig{bench: b, pprofAddr: testbed.FreeAddr()}
	var err error
	r.hub, err = testbed.StartHub(ctx, testbed.HubOptions{Real: b.real, Args: []string{noIdentityLease}})
	if err != nil {
		return err
	}
	defer r.hub.Stop()
	r.kubeconfig = r.hub.Kubeconfig
	if r.api, err = newAPIClient(r.hub.Config); err != nil {
		return err
	}
	if err := r.startBroker(ctx); err != nil {
		return err
	}
	defer r.broker.Stop()
	defer r.running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	r.works = r.observe(ctx, kube.Works)
	err = steps(ctx, r)
	if fault := r.fault.Load(); fault != nil {
		err = errors.Join(err, fmt.Errorf("on an edge: %w", *fault))
	}
	if r.process != nil {
		r.process.Kill()
		if err != nil {
			err = fmt.Errorf("%w\nthe end of the bridge's log:\n%s", err, r.process.LogTail(15))
		}
	}
	return err
}

func (r *rig) startBroker(ctx context.Context) error {
	opts := testbed.BrokerOptions{Real: r.real, Config: r.mosquittoConfig, RequireClientCert: r.tls}
	var err error
	if r.tls {
		if opts.CA, err = testbed.NewCA(r.dir); err != nil {
			return err
		}
		if r.clientCert, err = opts.CA.Issue("client"); err != nil {
			return err
		}
	}
	if r.broker, err = testbed.StartBroker(ctx, opts); err != nil {
		return err
	}
	r.mqttConfig = filepath.Join(r.dir, "mqtt.yaml")
	if err = r.writeMQTTConfig(r.mqttConfig, wire.WorkTopics(source)); err == nil {
		r.mqtt, _, err = broker.LoadFile(r.mqttConfig)
	}
	if err != nil {
		r.broker.Stop()
	}
	return err
}

func (r *rig) writeMQTTConfig(path string, topics wire.Topics) error {
	text, err := yaml.Marshal(broker.File{
		BrokerHost: r.broker.Addr, Topics: topics,
		CAFile: r.clientCert.CAFile, ClientCertFile: r.clientCert.CertFile, ClientKeyFile: r.clientCert.KeyFile,
	})
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}

func clusterName(i int) string { return fmt.Sprintf("edge-%05d", i) }

func (r *rig) addNamespace(ctx context.Context, name string) error {
	if !r.real {
		return nil // the embedded hub has no namespaces
	}
	_, err := r.api.create(ctx, kube.Namespaces, key{name: name}, fields{})
	return err
}

// addClusters creates the accepted clusters and their namespaces.
func (r *rig) addClusters(ctx context.Context) error {
	return r.parallel(ctx, "creating clusters", r.size.clusters, func(ctx context.Context, i int) error {
		if err := r.addNamespace(ctx, clusterName(i)); err != nil {
			return err
		}
		return r.createCluster(ctx, i)
	})
}

func (r *rig) createCluster(ctx context.Context, i int) error {
	_, err := r.api.create(ctx, kube.Clusters, key{name: clusterName(i)}, fields{
		"metadata": fields{"labels": fields{v1alpha1.SourceLabel: source}},
		"spec":     fields{"hubAcceptsClient": true},
	})
	return err
}

// serve creates the clusters, connects their work agents, and starts a bridge that has finished greeting them.
func (r *rig) serve(ctx context.Context, bridgeArgs ...string) error {
	if err := r.addClusters(ctx); err != nil {
		return err
	}
	if err := r.connectEdges(ctx); err != nil {
		return err
	}
	if err := r.startBridge(ctx, bridgeArgs...); err != nil {
		return err
	}
	return r.awaitQuietHub(ctx)
}

// converge is serve, followed by a complete rollout.
func (r *rig) converge(ctx context.Context, w workload, bridgeArgs ...string) error {
	if err := r.serve(ctx, bridgeArgs...); err != nil {
		return err
	}
	if _, err := r.createWorks(ctx, w); err != nil {
		return err
	}
	if err := r.await(ctx, "works available", r.works.expect(r.size.works, available)); err != nil {
		return err
	}
	return r.awaitQuietHub(ctx)
}
