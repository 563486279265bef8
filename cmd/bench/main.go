// Command bench drives a bridge process through a broker and an API server, and
// reports its speed and cost beside the floor: a bare client making only the
// necessary writes. It fails if a final state is wrong, never for a missed target.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

type options struct {
	real, tls, json bool
	clusters, works int
	manifests       int
	scale           float64
	samples         int
	floodRate       int
	watch, stall    time.Duration
	bridge          string
	stockAgent      string
	profileDir      string
	mosquittoConfig string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	var opts options
	cmd := &cobra.Command{
		Use:   "bench [flags] [SCENARIO... | all]",
		Short: "Measure the bridge beside a bare client",
		Long:  "Measure the bridge beside a bare client. Run it from a checkout, on Linux.\nThe default is rollout and storm.\n\n" + describeScenarios(),
		Example: `  go run ./cmd/bench --real rollout storm
  go run ./cmd/bench --real --tls --scale 10 joins
  go run ./cmd/bench --real --stock-agent ./work edge
  go run ./cmd/bench --profile /tmp/p storm && go tool pprof /tmp/p/storm-cpu-*`,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, names []string) error {
			return run(cmd.Context(), opts, names, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&opts.real, "real", false, "use kube-apiserver, etcd and mosquitto from PATH, not the embedded ones")
	flags.BoolVar(&opts.tls, "tls", false, "use mutual TLS to the broker")
	flags.BoolVar(&opts.json, "json", false, "print each figure as a line of JSON")
	flags.IntVar(&opts.clusters, "clusters", 0, "number of clusters (default: the scenario's)")
	flags.IntVar(&opts.works, "works", 0, "number of works in all (default: the scenario's)")
	flags.IntVar(&opts.manifests, "manifests", len(appParts), "number of manifests in each work of the scenario edge")
	flags.Float64Var(&opts.scale, "scale", 1, "multiply the scenario's sizes")
	flags.IntVar(&opts.samples, "samples", 200, "samples for each latency")
	flags.IntVar(&opts.floodRate, "flood-rate", 5000, "statuses a second from the flooding cluster")
	flags.DurationVar(&opts.watch, "watch", 0, "how long to watch a steady state (default: 2m for a fleet at rest, 30s for an edge, else 10s)")
	flags.DurationVar(&opts.stall, "stall", 2*time.Minute, "fail after this long without progress")
	flags.StringVar(&opts.bridge, "bridge", "", "command to drive, which serves /readyz at {listen} (default: this checkout's\n\"bridge "+defaultBridgeArgs+"\"; {broker} is the URL)")
	flags.StringVar(&opts.stockAgent, "stock-agent", "", "`path` of OCM's work binary, for the scenario edge to compare with")
	flags.StringVar(&opts.profileDir, "profile", "", "save the bridge's CPU and heap profiles in this `directory`")
	flags.StringVar(&opts.mosquittoConfig, "mosquitto-config", "", "`lines` to add to Mosquitto's defaults")
	return cmd
}

func run(ctx context.Context, opts options, names []string, stdout, stderr io.Writer) error {
	if opts.scale <= 0 || opts.samples <= 0 || opts.floodRate <= 0 || opts.stall <= 0 || min(opts.clusters, opts.works) < 0 || opts.watch < 0 {
		return errors.New("sizes, rates and durations must be positive")
	}
	chosen, err := chooseScenarios(names, opts.real)
	if err == nil {
		err = checkEdgeOptions(opts, chosen)
	}
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "bridge-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	b := bench{options: opts, dir: dir, out: newOutput(stdout, stderr, opts.json), command: strings.Fields(opts.bridge)}
	if len(b.command) == 0 {
		b.out.progress("building the bridge")
		if b.command, err = buildDefaultBridge(ctx, dir); err != nil {
			return err
		}
	}
	b.out.header(opts)

	var failed []string
	for _, s := range chosen {
		b.name, b.size = s.name, s.size.adjusted(opts)
		b.out.begin(s.name, b.size)
		if err := s.run(ctx, &b); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			b.out.fail(err)
			failed = append(failed, s.name)
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("failed: %s", strings.Join(failed, ", "))
	}
	return nil
}
