// Command bridge connects an Open Cluster Management hub to edge clusters over MQTT.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := rootCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "ocm-bridge:", err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "ocm-bridge",
		Short:         "Connect an Open Cluster Management hub to edge clusters over MQTT",
		Version:       buildVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w: see %s --help", err, command.CommandPath())
	})
	root.AddCommand(runCommand(), agentCommand())
	root.AddCommand(certsCommand(), enrollCommand(), tokenCommand(), revokeCommand(), replaceCommand(), upgradeCommand(), prepareEdgeCommand(), upgradeEdgeCommand())
	root.AddCommand(statusCommand(), acceptCommand(), releaseCommand(), pruneCommand(), rolloutCommand(), doctorCommand(), versionCommand())
	useInstalledName(root)
	return root
}
