package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

// The two commands here are the services of docker-compose.yaml, and have its paths and names built in.

var errNotInImage = errors.New("this command is only for the image of docker-compose.yaml")

func newHubCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "hub",
		Short:  "Issue the certificates of docker-compose.yaml, and run its hub",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			const userKubeconfig, bridgeKubeconfig = "/state/hub/kubeconfig", "/state/hub/internal.kubeconfig"
			if _, err := os.Stat(filepath.Dir(userKubeconfig)); err != nil {
				return errNotInImage
			}
			if err := issueCertificates("/state/pki"); err != nil {
				return err
			}
			hub, err := testbed.StartHub(ctx, testbed.HubOptions{Listen: "0.0.0.0:6443", Hosts: []string{"hub"}})
			if err != nil {
				return err
			}
			defer hub.Stop()
			for _, name := range edgeNames {
				if err := (hubClient{hub.Kube.RESTClient()}).accept(ctx, name); err != nil {
					return err
				}
			}
			internal := rest.CopyConfig(hub.Config)
			internal.Host = "https://hub:6443"
			// The health check reads the user's, so it goes last.
			if err := errors.Join(testbed.WriteKubeconfig(bridgeKubeconfig, internal), testbed.WriteKubeconfig(userKubeconfig, hub.Config)); err != nil {
				return err
			}
			cmd.Println("The hub is ready. Get its kubeconfig with: docker compose cp hub:" + userKubeconfig + " .")
			<-ctx.Done()
			return nil
		},
	}
}

func issueCertificates(dir string) error {
	ca, err := pki.OpenOrCreate(dir)
	if err != nil {
		return err
	}
	if _, err := ca.IssueBroker("localhost", "127.0.0.1"); err != nil {
		return err
	}
	for _, name := range edgeNames {
		if _, err := ca.IssueCluster(name, 0); err != nil {
			return err
		}
	}
	if _, err := ca.IssueIssuer(); err != nil {
		return err
	}
	_, err = ca.IssueBridge()
	return err
}

func newEdgesCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "edges",
		Short:  "Run the edges of docker-compose.yaml: an API server and an agent for each",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			running, ctx := errgroup.WithContext(cmd.Context())
			for i, name := range edgeNames {
				running.Go(func() error { return runComposeEdge(ctx, name, 6444+i) })
			}
			return running.Wait()
		},
	}
}

func runComposeEdge(ctx context.Context, name string, port int) error {
	const kubeconfigs = "/state/edges"
	if _, err := os.Stat(kubeconfigs); err != nil {
		return errNotInImage
	}
	e, err := startEdge(ctx, name, fmt.Sprint("0.0.0.0:", port))
	if err != nil {
		return err
	}
	defer e.Stop()
	if err := testbed.WriteKubeconfig(filepath.Join(kubeconfigs, name+".kubeconfig"), e.Config); err != nil {
		return err
	}
	id := (&pki.CA{Dir: "/state/pki"}).Cluster(name)
	return e.runAgent(ctx, broker.Config{
		URL: "mqtts://" + pki.BrokerService,
		CA:  broker.Secret{File: id.CAFile}, Cert: broker.Secret{File: id.CertFile}, Key: broker.Secret{File: id.KeyFile},
	}, slog.Default())
}
