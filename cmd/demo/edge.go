package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/credentials"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/report"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/works"
	"github.com/ocm-mqtt-bridge/bridge/internal/hub/engine"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/agent"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// The demo's clusters, and the env label of each.
var (
	edgeNames = []string{"edge-1", "edge-2", "edge-3"}
	envs      = map[string]string{"edge-1": "prod", "edge-2": "test", "edge-3": "prod"}
)

// An edge is an API server with Namespaces, ConfigMaps, Secrets and CRDs. It has no nodes, so it runs no pods.
type edge struct {
	*testbed.Hub
	name string
}

// startEdge starts an edge's API server at listen, or on a free loopback port if that is empty.
func startEdge(ctx context.Context, name, listen string) (*edge, error) {
	server, err := testbed.StartHub(ctx, testbed.HubOptions{Edge: true, Listen: listen})
	if err == nil {
		if err = server.EnsureNamespace(ctx, works.DefaultNamespace); err != nil {
			server.Stop()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return &edge{server, name}, nil
}

// runAgent does what `bridge agent --apply-works` does, until ctx ends. With a certificate, it also renews.
func (e *edge) runAgent(ctx context.Context, config broker.Config, log *slog.Logger) error {
	log = log.With("edge", e.name)
	client, err := kube.NewClient(e.Config, log)
	if err != nil {
		return err
	}
	joining := agent.Config{Cluster: e.name, Broker: config, Log: log}
	var keeper *credentials.Keeper
	if config.Cert.IsSet() {
		keeper, err = credentials.New(ctx, credentials.Config{
			Cluster: e.name, Source: engine.Defaults().Source, Broker: config, Log: log,
			Store: &credentials.Secret{Client: client, Namespace: works.DefaultNamespace},
		})
		if err != nil {
			return err
		}
		config.Renewed = keeper.Renewed
		joining.Broker, joining.OnCertificate = config, keeper.Receive
	}
	member, err := agent.New(joining)
	if err != nil {
		return err
	}
	if keeper != nil {
		go keeper.Run(ctx, member)
	}
	reporter := &report.Reporter{Agent: member, Client: client, Log: log}
	applier := works.New(works.Config{
		Cluster: e.name, Broker: config, Topics: wire.WorkTopics(engine.Defaults().Source), Client: client,
		Namespace: works.DefaultNamespace, AgentID: works.DefaultAgentID, Log: log,
	})
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { return reporter.Run(ctx) })
	running.Go(func() error { return applier.Run(ctx) })
	return running.Wait()
}

// held describes the edge's objects by the name of their work. A ConfigMap that has no work is under "".
func (e *edge) held(ctx context.Context) (map[string][]string, error) {
	held := map[string][]string{}
	for _, resource := range []string{"namespaces", "configmaps", "secrets"} {
		data, err := e.Kube.CoreV1().RESTClient().Get().Resource(resource).DoRaw(ctx)
		if err != nil {
			return nil, err
		}
		var list struct {
			Items []struct {
				Metadata metav1.ObjectMeta
				Data     struct{ Message string }
			}
		}
		if err := json.Unmarshal(data, &list); err != nil {
			return nil, err
		}
		for _, object := range list.Items {
			text := resource + "/" + object.Metadata.Name
			if resource == "configmaps" && object.Data.Message != "" {
				text = fmt.Sprintf("%q", object.Data.Message)
			}
			for _, owner := range object.Metadata.OwnerReferences {
				if owner.Kind == kube.AppliedWorks.Kind {
					_, work, _ := strings.Cut(owner.Name, "-") // it starts with a hash
					held[work] = append(held[work], text)
				}
			}
			if resource == "configmaps" && len(object.Metadata.OwnerReferences) == 0 {
				held[""] = append(held[""], text)
			}
		}
	}
	return held, nil
}

// overwrite changes a ConfigMap's message by hand. It returns what the message was, became, and became next.
func (e *edge) overwrite(ctx context.Context, name, message string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	configMaps := e.Kube.CoreV1().ConfigMaps(metav1.NamespaceDefault)
	before, err := configMaps.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	changes, err := configMaps.Watch(ctx, metav1.SingleObject(before.ObjectMeta))
	if err != nil {
		return "", err
	}
	defer changes.Stop()
	if _, err := configMaps.Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, `{"data":{"message":%q}}`, message), metav1.PatchOptions{}); err != nil {
		return "", err
	}
	trail := fmt.Sprintf("%q", before.Data["message"])
	for range 2 {
		configMap, ok := (<-changes.ResultChan()).Object.(*corev1.ConfigMap)
		if !ok {
			return "", fmt.Errorf("%s saw only %s", e.name, trail)
		}
		trail += fmt.Sprintf(" → %q", configMap.Data["message"])
	}
	return trail, nil
}
