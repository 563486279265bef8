package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ocm-mqtt-bridge/bridge/deploy/edge"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/prepare"
	"github.com/ocm-mqtt-bridge/bridge/internal/operator/enroll"
	"github.com/ocm-mqtt-bridge/bridge/internal/operator/fleet"
	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
)

// pkiFlags say where the CA is, and how long its certificates last.
type pkiFlags struct {
	dir      string
	lifetime time.Duration
}

func (f *pkiFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.dir, "pki", "pki", "`directory` with the CA (ca.crt and ca.key) and all that it has issued")
	flags.DurationVar(&f.lifetime, "lifetime", pki.DefaultLifetime, "how long new certificates last")
}

func (f *pkiFlags) open(create bool) (*pki.CA, error) {
	if f.lifetime <= 0 {
		return nil, fmt.Errorf("--lifetime must be positive, not %s", f.lifetime)
	}
	open := pki.Open
	if create {
		open = pki.OpenOrCreate
	}
	ca, err := open(f.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: give --pki DIRECTORY, or make a CA with ocm-bridge certs --host BROKER_HOST", err)
	} else if err != nil {
		return nil, err
	}
	ca.Lifetime = f.lifetime
	return ca, nil
}

func certsCommand() *cobra.Command {
	var authority pkiFlags
	var hosts []string
	command := &cobra.Command{
		Use:   "certs",
		Short: "Create or renew the certificates of the broker, the bridge and every enrolled edge",
		Long: `Create or renew the certificates of the broker, the bridge and every enrolled edge.

The first run makes a CA, unless the directory holds one of yours. Keys are never
replaced. Only files change: docs/security.md says how to roll them out.`,
		Example: `  # The first time, name the broker as the edges will reach it
  ocm-bridge certs --host mqtt.example.com

  # Renew everything
  ocm-bridge certs`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ca, err := authority.open(len(hosts) > 0)
			if err != nil {
				return err
			}
			broker, err := ca.IssueBroker(hosts...)
			if err != nil {
				return err
			}
			bridge, err := ca.IssueBridge()
			if err != nil {
				return err
			}
			cert, err := broker.Certificate()
			if err != nil {
				return err
			}
			edges, err := enroll.RenewAll(ca)
			out := command.OutOrStdout()
			fmt.Fprintf(out, "Issued until %s:\n  %s (for %s)\n", cert.NotAfter.Format(time.DateOnly), broker.Dir, strings.Join(pki.Hosts(cert), ", "))
			for _, path := range append([]string{bridge.Dir}, edges...) {
				fmt.Fprintln(out, " ", path)
			}
			return err
		},
	}
	authority.register(command.Flags())
	command.Flags().StringSliceVar(&hosts, "host", nil, "a `name` or address to add to the broker's certificate (repeatable)")
	return command
}

func enrollCommand() *cobra.Command {
	var api kubeFlags
	var authority pkiFlags
	var given enroll.Settings
	defaults := enroll.Settings{Source: defaultSource, WorkAgent: edge.BridgeAgent, WorkRole: edge.DefaultWorkRole}
	command := &cobra.Command{
		Use:   "enroll CLUSTER",
		Short: "Add an accepted cluster, and write the YAML that connects it",
		Long: `Add an accepted cluster to the hub, issue its certificate, and write one YAML file
to apply on the edge. It runs ocm-bridge agent there, which applies the works. With
--work-agent stock, OCM's work agent applies them instead, in a second pod.

Enrolling again renews the certificate, and keeps the key and the settings not given,
the work agent included. It does not accept a cluster that was un-accepted or removed:
ocm-bridge accept does.`,
		Example: `  ocm-bridge enroll edge1 --broker mqtts://mqtt.example.com:8883 --image registry.example.com/ocm-bridge:1
  kubectl --context edge1 apply --server-side -f pki/clusters/edge1/edge.yaml`,
		Args: clusterArgs(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			ca, err := authority.open(false)
			if err != nil {
				return err
			}
			plan, err := enroll.Plan(ca, args[0], given, defaults)
			if err != nil {
				return err
			}
			client, err := api.client()
			if err != nil {
				return err
			}
			// The hub goes first: a name that it refuses must get no certificate.
			accepted, err := fleet.Add(command.Context(), client, plan.Name, plan.Source, plan.First)
			if err != nil {
				return err
			}
			path, err := plan.Write()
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
		},
	}
	flags := command.Flags()
	api.register(flags)
	authority.register(flags)
	flags.StringVar(&given.Broker, "broker", "", "the broker's `URL` as the edge reaches it: mqtts://HOST:PORT")
	flags.StringVar(&given.Image, "image", "", "the bridge's container `image`")
	flags.TextVar(&given.WorkAgent, "work-agent", edge.WorkAgent(""), "the `agent` that applies works: bridge, or stock for OCM's (default bridge for a new edge)")
	flags.StringVar(&given.WorkImage, "work-image", "", "the `image` of OCM's work agent, with --work-agent stock (default "+enroll.DefaultWorkImage+")")
	flags.StringVar(&given.WorkRole, "work-role", "", "the edge's `ClusterRole` that says what works may do (default "+defaults.WorkRole+")")
	flags.StringVar(&given.Source, "source-id", "", "the source `id` of the bridge that serves it (default "+defaults.Source+")")
	return command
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
