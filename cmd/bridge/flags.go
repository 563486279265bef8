package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/ocm-mqtt-bridge/bridge/internal/logging"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	defaultSource = "hub"
	passwordEnv   = "BRIDGE_MQTT_PASSWORD" //nolint:gosec // the variable's name
)

// kubeFlags find a Kubernetes API server the way kubectl does.
type kubeFlags struct{ kubeconfig, context string }

func (f *kubeFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: $KUBECONFIG, ~/.kube/config, or the pod's service account)")
	flags.StringVar(&f.context, "context", "", "kubeconfig context to use")
}

func (f *kubeFlags) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.context})
}

func (f *kubeFlags) config() (*rest.Config, error) {
	config, err := f.loader().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no Kubernetes cluster is configured: give --kubeconfig FILE or set %s", clientcmd.RecommendedConfigPathEnvVar)
	} else if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	return config, nil
}

// brokerFlags say how to reach the broker. A flag wins over the same setting in --mqtt-config.
type brokerFlags struct {
	file   string
	source string
	given  broker.Config
}

func (f *brokerFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.given.URL, "broker", "", "broker `URL`: mqtt://, mqtts://, ws:// or wss://")
	flags.StringVar(&f.file, "mqtt-config", "", "broker settings and topics in OCM's MQTT config `file` format")
	flags.StringVar(&f.source, "source-id", "", `the hub's name in topics (default: as in --mqtt-config, or "`+defaultSource+`")`)
	flags.StringVar(&f.given.CA.File, "ca-file", "", "PEM `file` with the broker's CA; turns TLS on")
	flags.StringVar(&f.given.Cert.File, "cert-file", "", "PEM `file` with the client certificate")
	flags.StringVar(&f.given.Key.File, "key-file", "", "PEM `file` with the client certificate's key")
	flags.StringVar(&f.given.Username, "username", "", "MQTT user name")
	flags.StringVar(&f.given.Password.File, "password-file", "", "`file` with the MQTT password (default: $"+passwordEnv+")")
	flags.BoolVar(&f.given.AllowPlaintext, "allow-plaintext", false, "connect without TLS to a broker that is not on loopback")
	flags.IntVar(&f.given.MaxPacketSize, "max-packet-size", 0, "largest packet to send, in `bytes` (default: what the broker announces)")
	flags.DurationVar(&f.given.KeepAlive, "keepalive", 0, fmt.Sprintf("MQTT keepalive (default %s)", broker.DefaultKeepAlive))
}

// brokerSettings are the checked result of brokerFlags.
type brokerSettings struct {
	config broker.Config
	source string
	topics wire.Topics // the work topics; a command that uses them must check them
}

func (f *brokerFlags) settings() (brokerSettings, error) {
	var s brokerSettings
	if f.file != "" {
		var err error
		if s.config, s.topics, err = broker.LoadFile(f.file); err != nil {
			return s, fmt.Errorf("--mqtt-config: %w", err)
		}
	}
	firstSet := func(secrets ...broker.Secret) broker.Secret {
		for _, secret := range secrets {
			if secret.IsSet() {
				return secret
			}
		}
		return broker.Secret{}
	}
	c, given := &s.config, f.given
	c.URL, c.Username, c.KeepAlive = cmp.Or(given.URL, c.URL), cmp.Or(given.Username, c.Username), cmp.Or(given.KeepAlive, c.KeepAlive)
	c.CA, c.Cert, c.Key = firstSet(given.CA, c.CA), firstSet(given.Cert, c.Cert), firstSet(given.Key, c.Key)
	c.Password = firstSet(given.Password, broker.Secret{Data: []byte(os.Getenv(passwordEnv))}, c.Password)
	c.AllowPlaintext, c.MaxPacketSize = given.AllowPlaintext, given.MaxPacketSize

	s.source = cmp.Or(f.source, s.topics.Source(), defaultSource)
	if err := wire.CheckName(s.source); err != nil {
		return s, fmt.Errorf("--source-id, or the second word of topics.sourceEvents: %w", err)
	}
	s.topics = cmp.Or(s.topics, wire.WorkTopics(s.source))
	return s, c.Validate()
}

// logFlags set up the process's one logger.
type logFlags struct{ level slog.Level }

func (f *logFlags) register(flags *pflag.FlagSet) {
	flags.TextVar(&f.level, "log-level", slog.LevelInfo, "`level`: debug, info, warn or error")
}

func (f *logFlags) logger() *slog.Logger {
	// At higher verbosity client-go logs request bodies, which hold manifests.
	klog.SetSlogLogger(logging.New(os.Stderr, max(f.level, slog.LevelInfo)))
	return logging.New(os.Stderr, f.level)
}
