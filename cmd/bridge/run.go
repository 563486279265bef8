package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	_ "net/http/pprof" //nolint:gosec // on the default mux, which only --pprof-listen serves
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/engine"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// runFlags describe a daemon.
type runFlags struct {
	api         kubeFlags
	broker      brokerFlags
	given       engine.Config
	leaderElect bool
	lockouts    string
}

func (f *runFlags) register(flags *pflag.FlagSet) {
	f.api.register(flags)
	f.broker.register(flags)
	f.given = engine.Defaults()
	c := &f.given
	flags.StringVar(&c.Listen, "listen", "127.0.0.1:8080", "`address` for /metrics, /healthz and /readyz")
	flags.StringSliceVar(&c.TemplateNamespaces, "template-namespace", c.TemplateNamespaces, "`namespace` that references may take templates from; repeatable")
	flags.StringVar(&c.ProfileNamespace, "profile-namespace", c.ProfileNamespace, "`namespace` for ClusterProfiles")
	flags.IntVar(&c.MaxPendingClusters, "max-pending-clusters", c.MaxPendingClusters, "most clusters that may wait for acceptance; 0 refuses all joins")
	flags.DurationVar(&c.AuditInterval, "audit-interval", c.AuditInterval, "time between checks of what each edge holds")
	flags.DurationVar(&c.StrayGrace, "stray-grace", c.StrayGrace, "delete a work of ours that only the edge holds after this time (default: keep it until ocm-bridge prune)")
	flags.StringVar(&c.IssuerDir, "issuer", "", "`directory` with the CA that renews edges and serves tokens, such as pki/issuer")
	flags.DurationVar(&c.EdgeLifetime, "edge-lifetime", c.EdgeLifetime, "how long the issuer's certificates last; edges renew at half of it")
	flags.StringVar(&f.lockouts, "lockouts", "", "the `NAMESPACE/CONFIGMAP` from which the broker learns which edges are revoked")
	flags.BoolVar(&f.leaderElect, "leader-elect", false, "serve only while holding a Lease; needed with more than one replica")
	flags.StringVar(&c.LeaderElectionNamespace, "leader-elect-namespace", "", "`namespace` of that Lease (default: the pod's or the context's)")
}

func (f *runFlags) config() (engine.Config, error) {
	c := f.given
	c.TemplateNamespaces = slices.Compact(slices.Sorted(slices.Values(c.TemplateNamespaces)))
	for _, namespace := range c.TemplateNamespaces {
		if err := wire.CheckName(namespace); err != nil {
			return c, fmt.Errorf("--template-namespace: %w", err)
		}
	}
	if err := wire.CheckName(c.ProfileNamespace); err != nil {
		return c, fmt.Errorf("--profile-namespace: %w", err)
	}
	c.Lockouts.Namespace, c.Lockouts.Name, _ = strings.Cut(f.lockouts, "/")
	switch {
	case c.AuditInterval < time.Second:
		return c, errors.New("--audit-interval must be at least 1s")
	case c.StrayGrace != 0 && c.StrayGrace < time.Second:
		return c, errors.New("--stray-grace must be at least 1s, or 0 to keep strays")
	case c.MaxPendingClusters < 0:
		return c, errors.New("--max-pending-clusters must not be negative")
	case c.EdgeLifetime < 5*time.Second:
		return c, errors.New("--edge-lifetime must be at least 5s")
	case c.IssuerDir == "" && c.EdgeLifetime != engine.Defaults().EdgeLifetime:
		return c, errors.New("--edge-lifetime has no effect without --issuer")
	case f.lockouts != "" && (wire.CheckName(c.Lockouts.Namespace) != nil || wire.CheckName(c.Lockouts.Name) != nil):
		return c, fmt.Errorf("--lockouts must have the form NAMESPACE/CONFIGMAP, not %q", f.lockouts)
	case c.LeaderElectionNamespace != "" && !f.leaderElect:
		return c, errors.New("--leader-elect-namespace has no effect without --leader-elect")
	}
	settings, err := f.broker.settings()
	if err != nil {
		return c, err
	}
	c.Broker, c.Source, c.Topics = settings.config, settings.source, settings.topics
	if err := c.Topics.CheckForSource(c.Source); err != nil {
		return c, fmt.Errorf("--mqtt-config: %w", err)
	}
	if c.Hub, err = f.api.config(); err == nil && f.leaderElect && c.LeaderElectionNamespace == "" {
		c.LeaderElectionNamespace, _, err = f.api.loader().Namespace()
	}
	return c, err
}

func runCommand() *cobra.Command {
	var (
		flags       runFlags
		logs        logFlags
		pprofListen string
	)
	command := &cobra.Command{
		Use:   "run",
		Short: "Deliver the hub's works to edges, and store what they report",
		Long: `Deliver the hub's works to edges, and store what they report.

It serves each ManagedCluster that is accepted and has the label
bridge.open-cluster-management.io/source=<source id>.`,
		Example: `  # A broker on this machine
  ocm-bridge run --kubeconfig hub.yaml --broker mqtt://127.0.0.1:1883

  # Mutual TLS, as one of several replicas
  ocm-bridge run --broker mqtts://broker.example.com:8883 --leader-elect \
    --ca-file ca.crt --cert-file tls.crt --key-file tls.key`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			config, err := flags.config()
			if err != nil {
				return err
			}
			config.Log = logs.logger()
			collectGarbageSooner()
			if pprofListen != "" {
				if err := servePprof(command.Context(), pprofListen); err != nil {
					return fmt.Errorf("--pprof-listen: %w", err)
				}
			}
			return engine.Run(command.Context(), config)
		},
	}
	flags.register(command.Flags())
	logs.register(command.Flags())
	command.Flags().StringVar(&pprofListen, "pprof-listen", "", "`address` for Go's /debug/pprof; off by default")
	return command
}

// collectGarbageSooner suits a heap that is mostly caches which stay. Go's default would keep as much again in garbage.
func collectGarbageSooner() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
}

func servePprof(ctx context.Context, address string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err == nil {
		go (&http.Server{ReadHeaderTimeout: 10 * time.Second}).Serve(listener) //nolint:errcheck // until the process ends
	}
	return err
}
