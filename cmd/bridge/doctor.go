package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/engine"
	"github.com/ocm-mqtt-bridge/bridge/internal/operator/doctor"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func doctorCommand() *cobra.Command {
	var flags runFlags
	var logs logFlags
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check the hub and the broker, and say how to fix what is wrong",
		Long: `Check the hub and the broker, and say how to fix what is wrong.

Give it the flags and the identity of ocm-bridge run. It checks the CRDs, permissions,
TLS and packet limits, and sends itself messages that no edge receives.`,
		Example: `  ocm-bridge doctor --broker mqtts://mqtt.example.com:8883 --ca-file pki/bridge/ca.crt \
    --cert-file pki/bridge/tls.crt --key-file pki/bridge/tls.key`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			config, err := flags.config()
			if err != nil {
				return err
			}
			client, err := flags.api.client()
			if err != nil {
				return err
			}
			report := doctor.Report{Out: command.OutOrStdout()}
			report.Hub(command.Context(), client, engine.Kinds(config))
			report.Broker(command.Context(), config.Broker, config.Topics, wire.RegistrationTopics(config.Source))
			if config.IssuerDir != "" {
				report.Issuer(command.Context(), config.Broker, config.Source, config.IssuerDir)
			}
			if report.Failures > 0 {
				return fmt.Errorf("%d of the checks failed", report.Failures)
			}
			return nil
		},
	}
	flags.register(command.Flags())
	logs.register(command.Flags())
	return command
}
