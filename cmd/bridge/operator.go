package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/operator/fleet"
)

// client returns a hub client for a command that an operator runs.
func (f *kubeFlags) client() (*kube.Client, error) {
	config, err := f.config()
	if err != nil {
		return nil, err
	}
	log := logFlags{level: slog.LevelWarn}
	return kube.NewClient(config, log.logger())
}

// completeClusters offers the hub's cluster names to the shell.
func (f *kubeFlags) completeClusters(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(command.Context(), 3*time.Second)
	defer cancel()
	var names []string
	if client, err := f.client(); err == nil {
		names, _ = fleet.Names(ctx, client) // a prompt has no place for an error
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// clusterArgs checks how many cluster names a command gets.
func clusterArgs(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("got %d cluster names: the usage is %s", len(args), command.UseLine())
		}
		return nil
	}
}
