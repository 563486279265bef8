package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/credentials"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/report"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/works"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/internal/probe"
	"github.com/ocm-mqtt-bridge/bridge/pkg/agent"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const renewEnv = "BRIDGE_RENEW"

func agentCommand() *cobra.Command {
	var (
		api    kubeFlags
		mqtt   brokerFlags
		logs   logFlags
		config agent.Config
		urls   []string
		listen string

		renew      bool
		applyWorks bool
		applier    works.Config
	)
	command := &cobra.Command{
		Use:   "agent",
		Short: "Join an edge cluster to the hub, report its health and add-ons, and apply its works",
		Long: "Join an edge cluster to the hub, send heartbeats, and report the cluster's health, version,\n" +
			"resources, ClusterClaims and add-on health.\n\n" +
			"With --apply-works it also applies the cluster's works. Without it, run OCM's work agent beside it.",
		Example: "  ocm-bridge agent --apply-works --cluster-name edge1 --kubeconfig edge1.kubeconfig --broker mqtt://127.0.0.1:1883",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if config.Cluster == "" {
				return errors.New("--cluster-name is required: it is the cluster's name on the hub")
			}
			if err := checkApplierFlags(command, applyWorks, renew, applier); err != nil {
				return err
			}
			settings, err := mqtt.settings()
			if err != nil {
				return err
			}
			config.Broker, config.Source, config.Log = settings.config, settings.source, logs.logger()
			for _, url := range urls {
				config.ClientConfigs = append(config.ClientConfigs, clusterv1.ClientConfig{URL: url})
			}
			config.Annotations = withVersion(config.Annotations, applyWorks)
			restConfig, err := api.config()
			if err != nil {
				return err
			}
			reporter := &report.Reporter{Log: config.Log}
			if reporter.Client, err = kube.NewClient(restConfig, config.Log); err != nil {
				return err
			}
			var keeper *credentials.Keeper
			if renew {
				keeper, err = credentials.New(command.Context(), credentials.Config{
					Cluster: config.Cluster, Source: config.Source, Broker: config.Broker, Log: config.Log,
					Store: &credentials.Secret{Client: reporter.Client, Namespace: applier.Namespace},
				})
				if err != nil {
					return err
				}
				config.Broker.Renewed, config.OnCertificate = keeper.Renewed, keeper.Receive
			}
			if reporter.Agent, err = agent.New(config); err != nil {
				return err
			}
			parts := []interface {
				Run(context.Context) error
				Connected() bool
			}{reporter}
			if applyWorks {
				applier.Cluster, applier.Broker, applier.Topics = config.Cluster, config.Broker, settings.topics
				applier.Client, applier.Log = reporter.Client, config.Log
				parts = append(parts, works.New(applier))
				collectGarbageSooner()
			}
			err = probe.Listen(command.Context(), listen, promhttp.Handler(), func() (bool, string) {
				for _, part := range parts {
					if !part.Connected() {
						return false, "waiting for the broker or the API server"
					}
				}
				return true, "ok"
			})
			if err != nil {
				return err
			}
			running, ctx := errgroup.WithContext(command.Context())
			for _, part := range parts {
				running.Go(func() error { return part.Run(ctx) })
			}
			if renew {
				go keeper.Run(ctx, reporter.Agent)
			}
			return running.Wait()
		},
	}
	flags := command.Flags()
	flags.StringVar(&config.Cluster, "cluster-name", "", "the cluster's `name` on the hub (required)")
	flags.StringToStringVar(&config.Annotations, "annotation", nil, "`key=value` to set on the ManagedCluster; the key starts with "+objects.AgentAnnotationPrefix)
	flags.StringArrayVar(&urls, "api-server-url", nil, "https `URL` of this cluster's API server, for the ManagedCluster's client configs (repeatable)")
	flags.StringVar(&listen, "listen", "127.0.0.1:8081", "`address` of /healthz, /readyz and /metrics")
	flags.BoolVar(&applyWorks, "apply-works", false, "apply the cluster's works, in place of OCM's work agent")
	flags.BoolVar(&renew, "renew", os.Getenv(renewEnv) == "true", "make a key, and get and renew its certificate over the broker (or set "+renewEnv+"=true)")
	flags.StringVar(&applier.Namespace, "namespace", works.DefaultNamespace, "`namespace` of the Secrets in which --apply-works keeps the works, and --renew the key")
	flags.StringVar(&applier.AgentID, "agent-id", works.DefaultAgentID, "`id` on the AppliedManifestWorks of --apply-works; to take over from OCM's agent, give the one that it had")
	api.register(flags)
	mqtt.register(flags)
	logs.register(flags)
	return command
}

// withVersion adds what ocm-bridge status shows of an edge's agent.
func withVersion(annotations map[string]string, applyWorks bool) map[string]string {
	all := map[string]string{identity.VersionAnnotation: releaseVersion(), identity.AppliesWorksAnnotation: strconv.FormatBool(applyWorks)}
	maps.Copy(all, annotations)
	return all
}

func checkApplierFlags(command *cobra.Command, applyWorks, renew bool, applier works.Config) error {
	if command.Flags().Changed("agent-id") && !applyWorks {
		return errors.New("--agent-id has no effect without --apply-works")
	}
	if command.Flags().Changed("namespace") && !applyWorks && !renew {
		return errors.New("--namespace has no effect without --apply-works or --renew")
	}
	if err := wire.CheckName(applier.Namespace); err != nil {
		return fmt.Errorf("--namespace: %w", err)
	}
	if applier.AgentID == "" {
		return errors.New("--agent-id must not be empty")
	}
	return nil
}
