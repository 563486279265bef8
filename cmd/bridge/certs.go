package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/internal/operator/enroll"
	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// pkiFlags say where the CA is, and how long its certificates last.
type pkiFlags struct {
	dir      string
	lifetime time.Duration
}

func (f *pkiFlags) register(flags *pflag.FlagSet) {
	f.registerDir(flags)
	flags.DurationVar(&f.lifetime, "lifetime", pki.DefaultLifetime, "how long new certificates last")
}

func (f *pkiFlags) registerDir(flags *pflag.FlagSet) {
	flags.StringVar(&f.dir, "pki", "pki", "`directory` with the CA (ca.crt and ca.key) and all that it has issued")
}

func (f *pkiFlags) open(create bool) (*pki.CA, error) {
	if f.lifetime <= 0 {
		return nil, fmt.Errorf("--lifetime must be positive, not %s", f.lifetime)
	}
	open := pki.Open
	if create {
		open = pki.OpenOrCreate
	}
	ca, err := open(f.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: give --pki DIRECTORY, or make a CA with ocm-bridge certs --host BROKER_HOST", err)
	} else if err != nil {
		return nil, err
	}
	ca.Lifetime = f.lifetime
	return ca, nil
}

func certsCommand() *cobra.Command {
	var (
		api       kubeFlags
		authority pkiFlags
		hosts     []string
		apply     bool
		namespace string
	)
	command := &cobra.Command{
		Use:   "certs",
		Short: "Create or renew the certificates of the broker, the bridge and its issuer",
		Long: `Create or renew the certificates of the broker, the bridge and the issuer with
which the bridge renews edges. It also renews the files of every enrolled edge.

The first run makes a CA, unless the directory holds one of yours. Keys are never
replaced. With --apply it stores the chart's three Secrets. The CA's key stays here.`,
		Example: `  # The first time, name the broker as the edges will reach it
  ocm-bridge certs --host mqtt.example.com --apply

  # Renew
  ocm-bridge certs --apply`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			for _, name := range []string{"namespace", "kubeconfig", "context"} {
				if command.Flags().Changed(name) && !apply {
					return fmt.Errorf("--%s has no effect without --apply", name)
				}
			}
			if err := wire.CheckName(namespace); err != nil {
				return fmt.Errorf("--namespace: %w", err)
			}
			ca, err := authority.open(len(hosts) > 0)
			if err != nil {
				return err
			}
			identities, err := issueAll(command, ca, hosts)
			if !apply || identities == nil {
				return err
			}
			client, clientErr := api.client()
			if clientErr == nil {
				clientErr = enroll.StoreSecrets(command.Context(), client, namespace, ca, identities)
			}
			return errors.Join(err, say(command, clientErr, "The Secrets in the namespace "+namespace+" are up to date. Nothing needs a restart."))
		},
	}
	flags := command.Flags()
	api.register(flags)
	authority.register(flags)
	flags.StringSliceVar(&hosts, "host", nil, "a `name` or address to add to the broker's certificate (repeatable)")
	flags.BoolVar(&apply, "apply", false, "store them on the hub, as the Secrets broker-tls, bridge-tls and issuer-tls")
	flags.StringVarP(&namespace, "namespace", "n", objects.DefaultNamespace, "the chart's `namespace`, which is created if it is missing")
	return command
}

// issueAll returns the hub's identities also if an edge could not be renewed.
func issueAll(command *cobra.Command, ca *pki.CA, hosts []string) ([]pki.Identity, error) {
	broker, err := ca.IssueBroker(hosts...)
	if err != nil {
		return nil, err
	}
	bridge, err := ca.IssueBridge()
	if err != nil {
		return nil, err
	}
	cert, err := broker.Certificate()
	if err != nil {
		return nil, err
	}
	out, identities := command.OutOrStdout(), []pki.Identity{broker, bridge}
	switch issuer, err := ca.IssueIssuer(); {
	case errors.Is(err, pki.ErrNoIssuer):
		fmt.Fprintln(out, "Warning:", err)
	case err != nil:
		return nil, err
	default:
		fmt.Fprintf(out, "Issued for as long as the CA lasts, with the CA bundle %s:\n  %s\n", ca.Bundle().BundleID(), issuer.Dir)
		identities = append(identities, issuer)
	}
	edges, err := enroll.RenewAll(ca)
	fmt.Fprintf(out, "Issued until %s:\n  %s (for %s)\n", cert.NotAfter.Format(time.DateOnly), broker.Dir, strings.Join(pki.Hosts(cert), ", "))
	for _, path := range append([]string{bridge.Dir}, edges...) {
		fmt.Fprintln(out, " ", path)
	}
	return identities, err
}
