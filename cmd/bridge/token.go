package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/operator/enroll"
	"github.com/ocm-mqtt-bridge/bridge/internal/operator/fleet"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
)

func tokenCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "token",
		Short: "Let edges join with one file for all of them",
		Args:  cobra.NoArgs, // with RunE, this makes a misspelt subcommand an error
		RunE:  func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(tokenCreateCommand(), tokenListCommand(), tokenRevokeCommand())
	return command
}

func tokenCreateCommand() *cobra.Command {
	var flags edgeFlags
	var spec identity.TokenSpec
	command := &cobra.Command{
		Use:   "create",
		Short: "Write one YAML with which many edges can join",
		Long: `Write one YAML with which many edges can join, such as for a disk image. Each edge
supplies only its name, makes its own key, and gets its certificate once it is accepted.
The file has the only copy of the token.`,
		Example: "  ocm-bridge token create --uses 500 --lifetime 720h --label env=prod",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if spec.Uses < 1 {
				return errors.New("--uses must be at least 1")
			} else if err := fleet.CheckLabels(spec.Labels); err != nil {
				return err
			}
			ca, client, err := flags.open()
			if err != nil {
				return err
			}
			spec.Expires = metav1.NewTime(time.Now().Add(flags.authority.lifetime))
			token, err := enroll.NewToken(ca, flags.given, edgeDefaults, spec.Expires.Time)
			if err != nil {
				return err
			}
			spec.Source = token.Source
			if err := fleet.CreateToken(command.Context(), client, token.ID, spec); err != nil {
				return err
			}
			path, err := token.Write()
			if err != nil {
				return err
			}
			out := command.OutOrStdout()
			fmt.Fprintf(out, "The token %s adds up to %d clusters, until %s.\nKeep its file secret. On each edge, run:\n", token.ID, spec.Uses, spec.Expires.Format(time.RFC3339))
			fmt.Fprintf(out, "  kubectl apply --server-side -f %s\n  kubectl -n ocm-bridge-agent create configmap cluster --from-literal name=NAME\n", path)
			if !spec.Accept {
				fmt.Fprintln(out, "Then accept it here with ocm-bridge accept NAME.")
			}
			if issuer, err := fleet.HasIssuer(command.Context(), client, spec.Source); err == nil && !issuer {
				fmt.Fprintf(out, "Warning: no bridge of the source %s has run with --issuer, and nobody can join until one does.\n", spec.Source)
			}
			return nil
		},
	}
	flags.register(command.Flags())
	flags.registerNew(command.Flags(), &spec.Labels)
	flags.authority.registerDir(command.Flags())
	command.Flags().DurationVar(&flags.authority.lifetime, "lifetime", 7*24*time.Hour, "how long edges can join with it")
	command.Flags().IntVar(&spec.Uses, "uses", 100, "how many clusters it may add")
	command.Flags().BoolVar(&spec.Accept, "accept", false, "accept them at once, so whoever has the file gets the works that match the labels")
	return command
}

func tokenListCommand() *cobra.Command {
	var api kubeFlags
	command := &cobra.Command{
		Use:     "list",
		Short:   "Show the tokens, and how far each is used",
		Example: "  ocm-bridge token list",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			client, err := api.client()
			if err != nil {
				return err
			}
			table, err := fleet.TokenTable(command.Context(), client, time.Now())
			if err == nil {
				_, err = command.OutOrStdout().Write(table)
			}
			return err
		},
	}
	api.register(command.Flags())
	return command
}

func tokenRevokeCommand() *cobra.Command {
	var api kubeFlags
	command := &cobra.Command{
		Use:     "revoke TOKEN...",
		Short:   "Let no more clusters join with a token",
		Example: "  ocm-bridge token revoke 5f0c1e7a9b3d48e2a6c4d1f08b7e2a93",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, ids []string) error {
			client, err := api.client()
			if err != nil {
				return err
			}
			return forEach(ids, func(id string) error {
				return say(command, fleet.RevokeToken(command.Context(), client, id),
					"The token is revoked. These clusters joined with it, and stay: kubectl get managedclusters -l "+identity.TokenLabel+"="+id)
			})
		},
	}
	api.register(command.Flags())
	return command
}
