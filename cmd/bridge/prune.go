package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/ocm-mqtt-bridge/bridge/internal/operator/fleet"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

func pruneCommand() *cobra.Command {
	var api kubeFlags
	var yes bool
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "prune CLUSTER",
		Short: "Delete from an edge the works that the hub does not have",
		Long: `Delete from an edge the works that the hub does not have, with their workloads.

It first lists these strays and asks, and deletes only those that it listed. If it
stops waiting it exits with 1, and the request stands: an offline edge finishes later.`,
		Example: `  ocm-bridge status edge1
  ocm-bridge prune edge1`,
		Args:              clusterArgs(1, 1),
		ValidArgsFunction: api.completeClusters,
		RunE: func(command *cobra.Command, args []string) error {
			name, out := args[0], command.OutOrStdout()
			if timeout <= 0 {
				return fmt.Errorf("--timeout must be positive, not %s", timeout)
			}
			client, err := api.client()
			if err != nil {
				return err
			}
			prune, err := fleet.PlanPrune(command.Context(), client, name)
			if err != nil {
				return err
			}
			if len(prune.Strays()) == 0 {
				fmt.Fprintln(out, "The hub knows of no strays on", name+".")
				return nil
			}
			listStrays(out, "This will delete these works from "+name+", with their workloads:", prune.Strays())
			if !yes && !confirm(command, "Prune "+name+"?") {
				return errors.New("nothing was changed: answer y, or give --yes")
			}
			if err := prune.Request(command.Context()); err != nil {
				return err
			}
			if err := prune.Await(command.Context(), timeout); err != nil {
				return err
			}
			if left := prune.Strays(); len(left) > 0 {
				listStrays(out, "These are left:", left)
				return fmt.Errorf("the request stands, and finishes later: %s", cmp.Or(prune.Obstacle(), "no delete of these is confirmed yet"))
			}
			fmt.Fprintln(out, name, "is pruned.")
			return nil
		},
	}
	api.register(command.Flags())
	command.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	command.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "how long to wait for the edge")
	return command
}

func listStrays(out io.Writer, heading string, strays []v1alpha1.Stray) {
	fmt.Fprintln(out, heading)
	for _, stray := range strays {
		fmt.Fprintf(out, "  %s (UID %s)\n", cmp.Or(stray.Name, "-"), stray.UID)
	}
}
