package main

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/ocm-mqtt-bridge/bridge/deploy/edge"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/upgrade"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/internal/operator/fleet"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const upgradePatience = 5 * time.Minute

func upgradeCommand() *cobra.Command {
	var (
		api         kubeFlags
		wanted      fleet.Upgrade
		stages      fleet.Stages
		agent       edge.WorkAgent
		all, dryRun bool
	)
	command := &cobra.Command{
		Use:   "upgrade [CLUSTER...]",
		Short: "Give edges another agent, from the hub",
		Long: `Give edges another agent, from the hub: the named ones at once, or a fleet in stages.

It sends a work with a Job that runs the new image. The Job replaces the agent only if
it can connect to the broker, and puts the old one back if the new one is not ready in time.`,
		Example: `  ocm-bridge upgrade edge1 --image registry.example.com/ocm-bridge:2

  # The whole fleet, canaries first, and from OCM's work agent to ours
  ocm-bridge upgrade --all --canary canary --work-agent bridge --image registry.example.com/ocm-bridge:2
  ocm-bridge rollout status bridge-templates/ocm-bridge-agent`,
		ValidArgsFunction: api.completeClusters,
		RunE: func(command *cobra.Command, names []string) error {
			switch {
			case wanted.Image == "" || strings.ContainsFunc(wanted.Image, unicode.IsSpace):
				return errors.New("give --image: the bridge's image, in a registry that the edges can pull from")
			case agent == edge.StockAgent:
				return errors.New("an upgrade keeps OCM's work agent unless you give --work-agent bridge. To go back to it, use ocm-bridge enroll")
			case wanted.Patience < 10*time.Second:
				return errors.New("--timeout must be at least 10s")
			case (len(names) > 0) == (all || stages.Selector != ""):
				return errors.New("name the clusters, or give either --selector or --all")
			}
			if wanted.ToOurs = agent == edge.BridgeAgent; all {
				stages.Selector = v1alpha1.SourceLabel
			}
			planned, err := planUpgrade(command, wanted, stages, names)
			if err != nil {
				return err
			}
			if dryRun {
				return printYAML(command, planned)
			}
			client, err := api.client()
			if err != nil {
				return err
			}
			for _, object := range planned {
				follow := "ocm-bridge status " + object.GetNamespace() + " --watch"
				if len(names) == 0 {
					follow = "ocm-bridge rollout status " + object.GetNamespace() + "/" + object.GetName()
				}
				err = errors.Join(err, say(command, fleet.StoreUpgrade(command.Context(), client, object), "The upgrade is on its way. Follow it with "+follow))
			}
			return err
		},
	}
	flags := command.Flags()
	api.register(flags)
	flags.StringVar(&wanted.Image, "image", "", "the bridge's new container `image` (required)")
	flags.TextVar(&agent, "work-agent", edge.WorkAgent(""), "bridge, to replace OCM's work `agent` where an edge has it")
	flags.DurationVar(&wanted.Patience, "timeout", upgradePatience, "how long an edge waits for the new agent before it goes back")
	flags.BoolVar(&all, "all", false, "upgrade every cluster, in stages")
	flags.StringVarP(&stages.Selector, "selector", "l", "", "upgrade the clusters with these `labels`, in stages")
	flags.StringVar(&stages.MaxConcurrency, "max-concurrency", "10%", "how many clusters upgrade at a time, as a `number` or a percentage")
	flags.StringSliceVar(&stages.Canaries, "canary", nil, "a rollout `group` that goes first (repeatable)")
	flags.StringVar(&stages.Namespace, "template-namespace", objects.DefaultTemplateNamespace, "`namespace` of the template for the stages")
	flags.BoolVar(&dryRun, "dry-run", false, "print the works or the template, such as for Git, and change nothing")
	command.MarkFlagsMutuallyExclusive("all", "selector")
	return command
}

func planUpgrade(command *cobra.Command, wanted fleet.Upgrade, stages fleet.Stages, names []string) (planned []*unstructured.Unstructured, err error) {
	if len(names) == 0 {
		template, err := wanted.Template(stages)
		return append(planned, template), err
	}
	for _, flag := range []string{"max-concurrency", "canary", "template-namespace"} {
		if command.Flags().Changed(flag) {
			return nil, fmt.Errorf("--%s has no effect without --selector or --all", flag)
		}
	}
	err = forEach(names, func(name string) error {
		work, err := wanted.Work(name)
		planned = append(planned, work)
		return errors.Join(wire.CheckName(name), err)
	})
	return planned, err
}

func printYAML(command *cobra.Command, objects []*unstructured.Unstructured) error {
	for _, object := range objects {
		text, err := yaml.Marshal(object)
		if err != nil {
			return err
		}
		fmt.Fprintf(command.OutOrStdout(), "---\n%s", text)
	}
	return nil
}

// upgradeEdgeCommand is the Job of an upgrade. Earlier releases write its flags, so none may ever be removed.
func upgradeEdgeCommand() *cobra.Command {
	var (
		api     kubeFlags
		mqtt    brokerFlags
		logs    logFlags
		attempt upgrade.Upgrade
	)
	command := &cobra.Command{
		Use:    "upgrade-edge",
		Short:  "Replace this edge's agent",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if attempt.Job == "" || attempt.Image == "" {
				return errors.New("--job and --image are required")
			}
			settings, err := mqtt.settings()
			if err != nil {
				return err
			}
			if attempt.Client, err = api.client(); err != nil {
				return err
			}
			attempt.Broker, attempt.Log = settings.config, logs.logger()
			return attempt.Run(command.Context())
		},
	}
	flags := command.Flags()
	flags.StringVar(&attempt.Job, "job", "", "the `name` of the Job that runs this")
	flags.StringVar(&attempt.Image, "image", "", "the `image` that runs this")
	flags.BoolVar(&attempt.ToOurs, "switch-work-agent", false, "replace OCM's work agent")
	flags.DurationVar(&attempt.Patience, "timeout", upgradePatience, "how long to wait for the broker, and for the new agent")
	api.register(flags)
	mqtt.register(flags)
	logs.register(flags)
	return command
}
