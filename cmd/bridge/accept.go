package main

import (
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/ocm-mqtt-bridge/bridge/internal/operator/fleet"
)

func acceptCommand() *cobra.Command {
	var api kubeFlags
	command := &cobra.Command{
		Use:               "accept CLUSTER...",
		Short:             "Accept clusters that have asked to join",
		Example:           "  ocm-bridge accept edge1 edge2",
		Args:              clusterArgs(1, math.MaxInt),
		ValidArgsFunction: api.completeClusters,
		RunE: func(command *cobra.Command, names []string) error {
			client, err := api.client()
			if err != nil {
				return err
			}
			var failures []error
			for _, name := range names {
				if err := fleet.Accept(command.Context(), client, name); err != nil {
					failures = append(failures, err)
					continue
				}
				fmt.Fprintln(command.OutOrStdout(), name, "is accepted.")
			}
			return errors.Join(failures...)
		},
	}
	api.register(command.Flags())
	return command
}
