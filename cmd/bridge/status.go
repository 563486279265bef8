package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/ocm-mqtt-bridge/bridge/internal/operator/fleet"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func statusCommand() *cobra.Command {
	var api kubeFlags
	var source, output string
	var watch bool
	command := &cobra.Command{
		Use:   "status [CLUSTER]",
		Short: "Show the clusters and rollouts, or why one cluster is behind or unhealthy",
		Example: `  # Every cluster and template
  ocm-bridge status

  # Each work of one cluster, and what it waits for
  ocm-bridge status edge1 --watch

  # The clusters that are behind or unhealthy
  ocm-bridge status -o json | jq -r '.clusters[] | select(.behind + .unhealthy > 0).name'`,
		Args:              clusterArgs(0, 1),
		ValidArgsFunction: api.completeClusters,
		RunE: func(command *cobra.Command, args []string) error {
			if output != "table" && output != "json" {
				return fmt.Errorf("--output is table or json, not %q", output)
			}
			if err := wire.CheckName(source); source != "" && err != nil {
				return fmt.Errorf("--source-id: %w", err)
			}
			client, err := api.client()
			if err != nil {
				return err
			}
			view, err := fleet.Watch(command.Context(), client, append(args, "")[0], source)
			if err != nil {
				return err
			}
			return showStatus(command, view, output == "json", watch)
		},
	}
	flags := command.Flags()
	api.register(flags)
	flags.StringVar(&source, "source-id", "", "show only the clusters of this source `id`")
	flags.StringVarP(&output, "output", "o", "table", "`format`: table or json")
	flags.BoolVarP(&watch, "watch", "w", false, "keep running, and print again after each change")
	_ = command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"table", "json"}, cobra.ShellCompDirectiveNoFileComp))
	return command
}

// showStatus redraws a watched table on a terminal. Elsewhere it appends each report that differs from the last.
func showStatus(command *cobra.Command, view *fleet.View, asJSON, watch bool) error {
	const clearScreen = "\x1b[H\x1b[2J"
	redraw := watch && !asJSON && term.IsTerminal(int(os.Stdout.Fd()))
	var shown *fleet.Report
	for {
		now := time.Now()
		report := view.Report(now)
		var text bytes.Buffer
		switch {
		case redraw:
			fmt.Fprintf(&text, "%s%s", clearScreen, report.Table(now))
		case reflect.DeepEqual(&report, shown):
		case asJSON:
			encoder := json.NewEncoder(&text)
			encoder.SetIndent("", "  ")
			if err := encoder.Encode(report); err != nil {
				return err
			}
		case shown != nil:
			fmt.Fprintf(&text, "\n%s", report.Table(now))
		default:
			text.Write(report.Table(now))
		}
		if _, err := text.WriteTo(command.OutOrStdout()); err != nil || !watch {
			return err
		}
		shown = &report
		select {
		case <-time.After(time.Second):
		case <-command.Context().Done():
			return nil
		}
	}
}
