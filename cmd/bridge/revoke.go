package main

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/operator/fleet"
)

// lockOutFlags are for a command that locks a box out, which cannot be undone.
type lockOutFlags struct {
	yes      bool
	patience time.Duration
}

func (f *lockOutFlags) register(flags *pflag.FlagSet) {
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask")
	flags.DurationVar(&f.patience, "timeout", 20*time.Second, "how long to wait for a bridge to tell the broker")
}

func (f *lockOutFlags) confirm(command *cobra.Command, names []string) error {
	if !f.yes && !confirm(command, "Lock out the box that is "+strings.Join(names, ", ")+" now? It cannot come back without a new file applied on it.") {
		return errors.New("nothing was changed: answer y, or give --yes")
	}
	return nil
}

func (f *lockOutFlags) await(command *cobra.Command, client *kube.Client, name string, box int) error {
	return say(command, fleet.AwaitLockOut(command.Context(), client, name, box, f.patience),
		"The broker locks the old box of "+name+" out within two minutes. Replace any Secrets that its works carried.")
}

func revokeCommand() *cobra.Command {
	var api kubeFlags
	var flags lockOutFlags
	command := &cobra.Command{
		Use:   "revoke CLUSTER...",
		Short: "Lock an edge out for good",
		Long: `Lock an edge out for good. Its cluster is un-accepted, it gets no more certificates,
and the broker denies it every topic. Nothing is deleted, on the hub or on the edge.`,
		Example:           "  ocm-bridge revoke edge1",
		Args:              clusterArgs(1, math.MaxInt),
		ValidArgsFunction: api.completeClusters,
		RunE: func(command *cobra.Command, names []string) error {
			ctx := command.Context()
			client, err := api.client()
			if err != nil {
				return err
			}
			for _, name := range names {
				if exists, err := fleet.Exists(ctx, client, name); err != nil {
					return err
				} else if !exists {
					fmt.Fprintf(command.OutOrStdout(), "There is no cluster %s. This is for a box that had the name before.\n", name)
				}
			}
			if err := flags.confirm(command, names); err != nil {
				return err
			}
			boxes := map[string]int{}
			err = forEach(names, func(name string) (err error) {
				unaccepted := fleet.Unaccept(ctx, client, name)
				boxes[name], err = fleet.LockOut(ctx, client, name)
				return errors.Join(unaccepted, err)
			})
			if err != nil {
				return err
			}
			return forEach(names, func(name string) error { return flags.await(command, client, name, boxes[name]) })
		},
	}
	api.register(command.Flags())
	flags.register(command.Flags())
	return command
}

func replaceCommand() *cobra.Command {
	var settings edgeFlags
	var flags lockOutFlags
	command := &cobra.Command{
		Use:   "replace CLUSTER",
		Short: "Give a cluster a new box, and lock the old one out",
		Long: `Give a cluster a new box, and lock the old one out. It writes the YAML for the new
box as enroll does, with a new key. The cluster keeps its labels and its works.`,
		Example: `  ocm-bridge replace edge1
  kubectl --context new-box apply --server-side -f pki/clusters/edge1/edge.yaml`,
		Args:              clusterArgs(1, 1),
		ValidArgsFunction: settings.api.completeClusters,
		RunE: func(command *cobra.Command, names []string) error {
			ctx, name := command.Context(), names[0]
			ca, client, err := settings.open()
			if err != nil {
				return err
			}
			if settings.given.Source, err = fleet.Source(ctx, client, name); err != nil {
				return err
			}
			plan, err := settings.plan(ctx, ca, client, name)
			if err != nil {
				return err
			}
			if err := flags.confirm(command, names); err != nil {
				return err
			}
			box, err := fleet.LockOut(ctx, client, name)
			if err == nil {
				err = plan.MoveTo(box)
			}
			if err == nil {
				err = enrollOne(command, client, plan, nil)
			}
			if err != nil {
				return err
			}
			return flags.await(command, client, name, box)
		},
	}
	settings.registerNamed(command.Flags())
	flags.register(command.Flags())
	return command
}
