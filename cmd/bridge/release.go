package main

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ocm-mqtt-bridge/bridge/internal/operator/fleet"
)

func releaseCommand() *cobra.Command {
	var api kubeFlags
	var yes bool
	command := &cobra.Command{
		Use:   "release CLUSTER",
		Short: "Stop waiting for a cluster that is gone for good",
		Long: `Stop waiting for a cluster that is gone for good.

It un-accepts the cluster and drops the bridge's finalizers, so that deletes on the
hub finish without the edge. It deletes nothing itself, and first shows its plan.`,
		Example: `  kubectl delete managedcluster edge1 --wait=false
  ocm-bridge release edge1
  kubectl delete namespace edge1`,
		Args:              clusterArgs(1, 1),
		ValidArgsFunction: api.completeClusters,
		RunE: func(command *cobra.Command, args []string) error {
			name, out := args[0], command.OutOrStdout()
			client, err := api.client()
			if err != nil {
				return err
			}
			release, err := fleet.PlanRelease(command.Context(), client, name)
			if err != nil {
				return err
			}
			if len(release.Steps) == 0 {
				fmt.Fprintln(out, name, "is already released.")
				return nil
			}
			fmt.Fprintf(out, "This will:\n  %s\nNothing is removed from the edge.\n", strings.Join(release.Steps, "\n  "))
			if release.Connected {
				fmt.Fprintln(out, "Warning:", name, "is connected, so it does not seem to be gone.")
			}
			if !yes && !confirm(command, "Release "+name+"?") {
				return errors.New("nothing was changed: answer y, or give --yes")
			}
			if err := release.Do(command.Context()); err != nil {
				return err
			}
			fmt.Fprintln(out, name, "is released.")
			return nil
		},
	}
	api.register(command.Flags())
	command.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return command
}

func confirm(command *cobra.Command, question string) bool {
	fmt.Fprint(command.OutOrStdout(), question, " [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(command.InOrStdin()).ReadString('\n') // no answer means no
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-command.Context().Done():
		return false
	}
}
