package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/works"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A contender puts apps on a real edge.
type contender string

const (
	bareClient     contender = "bare"
	ownAgent       contender = "ours"
	stockUnlimited contender = "stock, lifted"
	stockShipped   contender = "stock, as shipped"
)

// A site is a fresh edge API server with one contender's agents. The bare client's has no agent, and its rig has no hub.
type site struct {
	*rig
	contender contender
	server    *testbed.Hub
	edge      *apiClient
	programs  []*testbed.Process // ocm-bridge agent comes first
}

// onSite runs steps on a new site.
func (b *bench) onSite(ctx context.Context, c contender, steps func(context.Context, *site) error) error {
	b.out.progress("starting the edge's API server")
	server, err := testbed.StartHub(ctx, testbed.HubOptions{Edge: true, Real: true, Args: []string{noIdentityLease}})
	if err != nil {
		return err
	}
	defer server.Stop()
	s := &site{rig: &rig{bench: b}, contender: c, server: server}
	s.edge, err = newAPIClient(server.Config)
	if err := errors.Join(err, server.EnsureNamespace(ctx, appNamespace), server.EnsureNamespace(ctx, works.DefaultNamespace)); err != nil {
		return err
	}
	if c == bareClient {
		return steps(ctx, s)
	}
	return b.onRig(ctx, func(ctx context.Context, r *rig) error {
		s.rig = r
		ctx, exited := context.WithCancelCause(ctx)
		defer exited(nil)
		err := inOrder(
			func() error { return r.addClusters(ctx) },
			func() error { return r.startBridge(ctx) },
			func() error { return s.startPrograms(func() { exited(errors.New("an agent exited")) }) },
			r.awaiting(ctx, "the cluster online", r.observe(ctx, kube.Clusters).expect(1, online)),
			func() error { return steps(ctx, s) },
		)
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		for _, program := range s.programs {
			if program.Kill(); err != nil {
				err = fmt.Errorf("%w\nthe end of an agent's log:\n%.4000s", err, program.LogTail(10))
			}
		}
		return err
	})
}

func (s *site) startPrograms(exited func()) error {
	cluster, topics := clusterName(0), wire.WorkTopics(source)
	for _, topic := range []*wire.Topic{&topics.SourceEvents, &topics.AgentEvents, &topics.AgentBroadcast} {
		*topic = wire.Topic(topic.For(cluster))
	}
	config := filepath.Join(s.dir, "edge-mqtt.yaml")
	if err := s.writeMQTTConfig(config, topics); err != nil {
		return err
	}
	ours := []string{s.command[0], "agent", "--cluster-name=" + cluster, "--mqtt-config=" + config}
	stock := []string{
		s.stockAgent, "agent", "--spoke-cluster-name=" + cluster, "--cloudevents-client-id=" + cluster + "-work-agent",
		"--workload-source-driver=mqtt", "--workload-source-config=" + config, "--namespace=" + works.DefaultNamespace, "--disable-leader-election",
	}
	for _, command := range map[contender][][]string{
		ownAgent:       {append(ours, "--apply-works")},
		stockUnlimited: {ours, append(stock, "--kube-api-qps=10000", "--kube-api-burst=10000", "--status-sync-interval=1s")},
		stockShipped:   {ours, stock},
	}[s.contender] {
		program, err := testbed.StartProcess(command[0], slices.Concat(command[1:], []string{"--kubeconfig=" + s.server.Kubeconfig, "--listen=" + testbed.FreeAddr()})...)
		if err != nil {
			return err
		}
		s.programs = append(s.programs, program)
		go func() {
			<-program.Done()
			exited()
		}()
	}
	return nil
}

// bringTo takes apps to their next version, and returns once the hub says so, or the bare client has its last reply.
func (s *site) bringTo(ctx context.Context, a apps, version int) error {
	write := func(ctx context.Context, api *apiClient, kind kube.Resource, k key, body fields) (err error) {
		switch version {
		case created:
			_, err = api.create(ctx, kind, k, body)
		case edited:
			_, err = api.patch(ctx, kind, k, body)
		default:
			err = api.delete(ctx, kind, k)
		}
		return err
	}
	if s.contender == bareClient {
		return s.parallel(ctx, "writing resources", a.works*a.manifests, func(ctx context.Context, i int) error {
			if m := a.manifest(i, version); version != edited || m.edited {
				return write(ctx, s.edge, m.kind, m.key, m.fields())
			}
			return nil
		})
	}
	done := s.works.expect(a.works, func(o *object) bool {
		return a.holds(o) && (o.gone || version != deleted && appliedAndAvailable(o, int64(version)))
	})
	return inOrder(func() error {
		return s.parallel(ctx, "writing works", a.works, func(ctx context.Context, i int) error {
			return write(ctx, s.api, kube.Works, a.workKey(i), fields{"spec": a.spec(i, version)})
		})
	}, s.awaiting(ctx, "works done", done))
}

// kindsForWorks are all that an agent reads or writes because of a work.
const kindsForWorks = "resource=configmaps|serviceaccounts|deployments|replicasets|pods|events|secrets|appliedmanifestworks|" +
	"subjectaccessreviews|selfsubjectaccessreviews"

// A tally is what a site has consumed so far. Requests leave out watches.
type tally struct {
	agents                       testbed.Usage
	serverCPU, hubCPU            time.Duration
	writes, reads, otherRequests int
}

func cpu(server testbed.Metrics) time.Duration {
	return time.Duration(server.Sum("process_cpu_seconds_total") * float64(time.Second))
}

func (s *site) tally(ctx context.Context) (t tally, err error) {
	for _, program := range s.programs {
		usage, err := program.Usage()
		if err != nil {
			return t, err
		}
		t.agents.CPU += usage.CPU
		t.agents.RSS += usage.RSS
		t.agents.PeakRSS += usage.PeakRSS
	}
	metrics, err := s.server.Metrics(ctx)
	if err == nil && s.hub != nil {
		var hub testbed.Metrics
		hub, err = s.hub.Metrics(ctx)
		t.hubCPU = cpu(hub)
	}
	const requests = "apiserver_request_total"
	t.serverCPU = cpu(metrics)
	t.writes, t.reads = metrics.Writes(kindsForWorks), int(metrics.Sum(requests, "verb=GET|LIST", kindsForWorks))
	t.otherRequests = int(metrics.Sum(requests)-metrics.Sum(requests, "verb=WATCH")) - t.writes - t.reads
	return t, err
}
