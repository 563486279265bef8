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
	command.AddCommand(approveCommand())
	return command
}

func approveCommand() *cobra.Command {
	var api kubeFlags
	var yes bool
	command := &cobra.Command{
		Use:   "approve NAMESPACE/TEMPLATE",
		Short: "Let a held removal of a template go ahead",
		Long: `Let a held removal of a template go ahead.

The bridge holds an edit that would take a template off more than one cluster and
over 10% of those that have it. This shows the clusters and asks. The approval is
good for that one removal only.`,
		Example:           "  ocm-bridge rollout approve bridge-templates/banner",
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, args []string) error {
			template, err := templateArg(command, args)
			if err != nil {
				return err
			}
			client, err := api.client()
			if err != nil {
				return err
			}
			held, err := fleet.FindHeldRemoval(command.Context(), client, template)
			if err != nil {
				return err
			}
			out := command.OutOrStdout()
			fmt.Fprintf(out, "This will remove %s and its workload from these clusters (%d):\n  %s\n", template, len(held.Clusters), strings.Join(held.Clusters, "\n  "))
			if !yes && !confirm(command, "Approve the removal?") {
				return errors.New("nothing was changed: answer y, or give --yes")
			}
			if err := held.Approve(command.Context()); err != nil {
				return err
			}
			fmt.Fprintln(out, "The removal is approved.")
			return nil
		},
	}
	api.register(command.Flags())
	command.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return command
}

func templateArg(command *cobra.Command, args []string) (v1alpha1.WorkReference, error) {
	if len(args) == 1 {
		if namespace, name, _ := strings.Cut(args[0], "/"); namespace != "" && name != "" {
			return v1alpha1.WorkReference{Namespace: namespace, Name: name}, nil
		}
	}
	return v1alpha1.WorkReference{}, fmt.Errorf("name one template with its namespace: the usage is %s", command.UseLine())
}
