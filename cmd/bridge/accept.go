package main

import (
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
			return forEach(names, func(name string) error {
				return say(command, fleet.Accept(command.Context(), client, name), name+" is accepted.")
			})
		},
	}
	api.register(command.Flags())
	return command
}
