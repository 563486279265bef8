package main

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ocm-mqtt-bridge/bridge/deploy/edge"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/prepare"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/operator/enroll"
	"github.com/ocm-mqtt-bridge/bridge/internal/operator/fleet"
	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
)

var edgeDefaults = enroll.Settings{Source: defaultSource, WorkAgent: edge.BridgeAgent, WorkRole: edge.DefaultWorkRole}

// edgeFlags are the settings of an edge's YAML.
type edgeFlags struct {
	api       kubeFlags
	authority pkiFlags
	given     enroll.Settings
}

func (f *edgeFlags) register(flags *pflag.FlagSet) {
	f.api.register(flags)
	flags.StringVar(&f.given.Broker, "broker", "", "the broker's `URL` as the edge reaches it: mqtts://HOST:PORT (default: as the last time)")
	flags.StringVar(&f.given.Image, "image", "", "the bridge's container `image` (default: as the last time)")
	flags.StringVar(&f.given.WorkRole, "work-role", "", "the edge's `ClusterRole` that says what works may do (default "+edgeDefaults.WorkRole+")")
}

// registerNamed is for an edge whose name is known, which can run either work agent.
func (f *edgeFlags) registerNamed(flags *pflag.FlagSet) {
	f.register(flags)
	f.authority.register(flags)
	flags.TextVar(&f.given.WorkAgent, "work-agent", edge.WorkAgent(""), "the `agent` that applies works: bridge, or stock for OCM's (default bridge for a new edge)")
	flags.StringVar(&f.given.WorkImage, "work-image", "", "the `image` of OCM's work agent, with --work-agent stock (default "+enroll.DefaultWorkImage+")")
}

// registerNew is for a command that adds clusters.
func (f *edgeFlags) registerNew(flags *pflag.FlagSet, labels *map[string]string) {
	flags.StringVar(&f.given.Source, "source-id", "", "the source `id` of the bridge that serves it (default "+edgeDefaults.Source+")")
	flags.StringToStringVar(labels, "label", nil, "`key=value` to label the cluster with (repeatable)")
}

func (f *edgeFlags) open() (*pki.CA, *kube.Client, error) {
	ca, err := f.authority.open(false)
	if err != nil {
		return nil, nil, err
	}
	client, err := f.api.client()
	return ca, client, err
}

func (f *edgeFlags) plan(ctx context.Context, ca *pki.CA, client *kube.Client, name string) (*enroll.Edge, error) {
	record, err := fleet.Identity(ctx, client, name)
	if err != nil {
		return nil, err
	}
	return enroll.Plan(ca, name, record.Status.Token, f.given, edgeDefaults)
}

func enrollCommand() *cobra.Command {
	var flags edgeFlags
	var labels map[string]string
	command := &cobra.Command{
		Use:   "enroll CLUSTER...",
		Short: "Add accepted clusters, and write the YAML that connects each",
		Long: `Add accepted clusters to the hub, issue their certificates, and write one YAML file
to apply on each edge. It runs ocm-bridge agent there, which applies the works. With
--work-agent stock, OCM's work agent applies them instead, in a second pod.

Enrolling again renews the certificate, and keeps the key and the settings not given,
the work agent included. It does not accept a cluster that was un-accepted or removed:
ocm-bridge accept does.`,
		Example: `  ocm-bridge enroll edge1 --broker mqtts://mqtt.example.com:8883 --image registry.example.com/ocm-bridge:1
  kubectl --context edge1 apply --server-side -f pki/clusters/edge1/edge.yaml

  # The broker and the image are remembered
  ocm-bridge enroll edge2 edge3 --label env=prod`,
		Args: clusterArgs(1, math.MaxInt),
		RunE: func(command *cobra.Command, names []string) error {
			if err := fleet.CheckLabels(labels); err != nil {
				return err
			}
			ca, client, err := flags.open()
			if err != nil {
				return err
			}
			return forEach(names, func(name string) error {
				plan, err := flags.plan(command.Context(), ca, client, name)
				if err != nil {
					return err
				}
				return enrollOne(command, client, plan, labels)
			})
		},
	}
	flags.registerNamed(command.Flags())
	flags.registerNew(command.Flags(), &labels)
	return command
}

func enrollOne(command *cobra.Command, client *kube.Client, plan *enroll.Edge, labels map[string]string) error {
	ctx := command.Context()
	if err := settleBox(ctx, client, plan); err != nil {
		return err
	}
	// The hub goes first: a name that it refuses must get no certificate.
	accepted, err := fleet.Add(ctx, client, plan.Name, plan.Source, labels, plan.First)
	if err != nil {
		return err
	}
	path, err := plan.Write()
	if err != nil {
		return err
	}
	key, err := plan.KeyID()
	if err == nil {
		err = fleet.RecordKey(ctx, client, plan.Name, plan.Box, key)
	}
	if err != nil {
		return err
	}
	state := "is accepted."
	if !accepted {
		state = "is not accepted, and enrolling does not change that. To serve it, run ocm-bridge accept " + plan.Name + "."
	}
	fmt.Fprintf(command.OutOrStdout(), "%s %s\nApply this file on the edge, and keep it secret, since it holds the key:\n  kubectl apply --server-side -f %s\n", plan.Name, state, path)
	if plan.Switched {
		fmt.Fprintf(command.OutOrStdout(), "That switches it to the %s work agent, and its workloads keep running. The image %s must be no older than this command.\n", plan.WorkAgent, plan.Image)
	}
	return nil
}

// settleBox keeps a revoked key from getting a certificate, and a new cluster from getting a name whose last box could read its works.
func settleBox(ctx context.Context, client *kube.Client, plan *enroll.Edge) error {
	record, err := fleet.Identity(ctx, client, plan.Name)
	if err != nil {
		return err
	}
	exists, err := fleet.Exists(ctx, client, plan.Name)
	switch {
	case err != nil:
		return err
	case !plan.First && plan.Box < record.Box():
		return fmt.Errorf("the key of %s in --pki has been revoked: run ocm-bridge replace %[1]s for a new one", plan.Name)
	case plan.First && !exists && record.LiveKey() != "":
		return fmt.Errorf("an earlier cluster %s may still have a certificate: run ocm-bridge revoke %[1]s to free the name", plan.Name)
	}
	plan.Box = max(plan.Box, record.Box())
	return nil
}

// forEach goes on after a failure, and returns them all.
func forEach(names []string, do func(name string) error) error {
	var failures []error
	for _, name := range names {
		if err := do(name); err != nil && len(names) > 1 {
			failures = append(failures, fmt.Errorf("%s: %w", name, err))
		} else {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

// prepareEdgeCommand is the init container of an enrolled edge's work agent.
func prepareEdgeCommand() *cobra.Command {
	var api kubeFlags
	var agent edge.WorkAgent
	command := &cobra.Command{
		Use:    "prepare-edge",
		Short:  "Prepare an edge for its work agent",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			client, err := api.client()
			if err != nil {
				return err
			}
			return prepare.For(command.Context(), client, agent)
		},
	}
	command.Flags().TextVar(&agent, "work-agent", edge.StockAgent, "the `agent` that is about to start: bridge or stock")
	api.register(command.Flags())
	return command
}
