package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ocm-mqtt-bridge/bridge/internal/operator/fleet"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

func rolloutCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "rollout",
		Short: "Steer how a template reaches and leaves clusters",
		Args:  cobra.NoArgs, // with RunE, this makes a misspelt subcommand an error
		RunE:  func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(rolloutStatusCommand(), pauseCommand(), resumeCommand(), undoCommand(), renderCommand(), approveCommand())
	return command
}

func approveCommand() *cobra.Command {
	var yes bool
	command := &cobra.Command{
		Use:   "approve NAMESPACE/TEMPLATE",
		Short: "Let a held removal of a template go ahead",
		Long: `Let a held removal of a template go ahead.

The bridge holds an edit that would take a template off more than one cluster and
over 10% of those that have it. This shows the clusters and asks. The approval is
good for that one removal only.`,
		Example: "  ocm-bridge rollout approve bridge-templates/banner",
	}
	command.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return templateCommand(command, 0, func(template fleet.Template, _ []string) error {
		held, err := fleet.FindHeldRemoval(command.Context(), template.Client, template.Name)
		if err != nil {
			return err
		}
		fmt.Fprintf(command.OutOrStdout(), "This will remove %s and its workload from these clusters (%d):\n  %s\n",
			template.Name, len(held.Clusters), strings.Join(held.Clusters, "\n  "))
		if !yes && !confirm(command, "Approve the removal?") {
			return errors.New("nothing was changed: answer y, or give --yes")
		}
		return say(command, held.Approve(command.Context()), "The removal is approved.")
	})
}

func templateArg(command *cobra.Command, args []string) (v1alpha1.WorkReference, error) {
	if len(args) == 1 {
		if namespace, name, _ := strings.Cut(args[0], "/"); namespace != "" && name != "" {
			return v1alpha1.WorkReference{Namespace: namespace, Name: name}, nil
		}
	}
	return v1alpha1.WorkReference{}, fmt.Errorf("name one template with its namespace: the usage is %s", command.UseLine())
}
