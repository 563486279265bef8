// Command demo shows the bridge at work on a machine that has only Go. It runs
// an embedded hub and broker, the real bridge, and three edges with the real agent.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	var once bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Tour the bridge on an embedded hub and broker, with three edges",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return run(cmd.Context(), cmd.OutOrStdout(), once)
		},
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	cmd.Flags().BoolVar(&once, "once", false, "exit after the tour, with status 0 only if it converged")
	cmd.AddCommand(newHubCommand(), newEdgesCommand())
	return cmd
}

func run(ctx context.Context, out io.Writer, once bool) error {
	s := newScreen(out)
	s.print(s.paint(bold, "OCM MQTT bridge") + "\n\n" +
		"  kubectl ──▶ hub ◀──▶ bridge ◀──▶ MQTT broker ◀──▶ 3 agents ◀──▶ 3 edges\n\n" +
		s.paint(dim, "The hub and each edge are real API servers, without nodes. Everything runs in this process, on loopback.") + "\n")

	w := new(world)
	defer w.stop()
	ctx, err := w.start(ctx)
	if err != nil {
		return err
	}
	if err := tour(ctx, w, s); err != nil {
		return err
	}
	if once {
		return nil
	}
	s.print(fmt.Sprintf(invitation, s.paint(bold, "Your turn.")+" In another terminal:", w.hub.Kubeconfig, filepath.Join(w.dir, "examples"),
		w.edges["edge-1"].Kubeconfig, w.listen, w.logFile()))
	return watch(ctx, w, s)
}

const invitation = `
%s

  export KUBECONFIG=%s
  kubectl get managedclusters,referenceworks -A
  kubectl apply -f %s/work.yaml
  kubectl get manifestworks -A
  kubectl label managedcluster edge-2 env=prod --overwrite
  kubectl --kubeconfig %s delete configmap banner   # on edge-1; it comes back

Metrics:  http://%s/metrics
Log:      %s
The table follows what you do. Ctrl-C ends the demo and deletes its files.`
