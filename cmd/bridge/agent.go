package main

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/report"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/internal/probe"
	"github.com/ocm-mqtt-bridge/bridge/pkg/agent"
)

func agentCommand() *cobra.Command {
	var (
		api    kubeFlags
		mqtt   brokerFlags
		logs   logFlags
		config agent.Config
		urls   []string
		listen string
	)
	command := &cobra.Command{
		Use:   "agent",
		Short: "Join an edge cluster to the hub, and report its health and add-ons",
		Long: "Join an edge cluster to the hub, send heartbeats, and report the cluster's health, version,\n" +
			"resources, ClusterClaims and add-on health. Works are applied by OCM's work agent, not by this.",
		Example: "  ocm-bridge agent --cluster-name edge1 --kubeconfig edge1.kubeconfig --broker mqtt://127.0.0.1:1883",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if config.Cluster == "" {
				return errors.New("--cluster-name is required: it is the cluster's name on the hub")
			}
			settings, err := mqtt.settings()
			if err != nil {
				return err
			}
			config.Broker, config.Source, config.Log = settings.config, settings.source, logs.logger()
			for _, url := range urls {
				config.ClientConfigs = append(config.ClientConfigs, clusterv1.ClientConfig{URL: url})
			}
			reporter := &report.Reporter{Log: config.Log}
			if reporter.Agent, err = agent.New(config); err != nil {
				return err
			}
			restConfig, err := api.config()
			if err != nil {
				return err
			}
			if reporter.Client, err = kube.NewClient(restConfig, config.Log); err != nil {
				return err
			}
			ready := func() (bool, string) {
				if !reporter.Agent.Connected() {
					return false, "waiting for the broker"
				}
				return true, "ok"
			}
			if err := probe.Listen(command.Context(), listen, promhttp.Handler(), ready); err != nil {
				return err
			}
			return reporter.Run(command.Context())
		},
	}
	flags := command.Flags()
	flags.StringVar(&config.Cluster, "cluster-name", "", "the cluster's `name` on the hub (required)")
	flags.StringToStringVar(&config.Annotations, "annotation", nil, "`key=value` to set on the ManagedCluster; the key starts with "+objects.AgentAnnotationPrefix)
	flags.StringArrayVar(&urls, "api-server-url", nil, "https `URL` of this cluster's API server, for the ManagedCluster's client configs (repeatable)")
	flags.StringVar(&listen, "listen", "127.0.0.1:8081", "`address` of /healthz, /readyz and /metrics")
	api.register(flags)
	mqtt.register(flags)
	logs.register(flags)
	return command
}
