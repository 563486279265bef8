package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ocm-mqtt-bridge/bridge/internal/operator/fleet"
	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
)

// templateCommand completes a command whose first argument is a template. run gets the others.
func templateCommand(command *cobra.Command, others int, run func(template fleet.Template, args []string) error) *cobra.Command {
	var api kubeFlags
	api.register(command.Flags())
	command.ValidArgsFunction = cobra.NoFileCompletions
	command.RunE = func(command *cobra.Command, args []string) error {
		split := max(len(args)-others, 0)
		name, err := templateArg(command, args[:split])
		if err != nil {
			return err
		}
		client, err := api.client()
		if err != nil {
			return err
		}
		return run(fleet.Template{Client: client, Name: name}, args[split:])
	}
	return command
}

func rolloutStatusCommand() *cobra.Command {
	var watch bool
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "status NAMESPACE/TEMPLATE",
		Short: "Follow a rollout until it ends",
		Long: `Follow a rollout until it ends.

It exits with 0 once the template's present revision is complete. It exits with 1 if
that has stopped, failed, or been refused or undone, and if the time runs out.`,
		Example: "  kubectl apply -f template.yaml && ocm-bridge rollout status bridge-templates/banner --timeout 30m",
	}
	command.Flags().BoolVarP(&watch, "watch", "w", true, "wait for the end; with --watch=false, print the state once")
	command.Flags().DurationVar(&timeout, "timeout", 0, "how long to wait (default: no limit)")
	return templateCommand(command, 0, func(template fleet.Template, _ []string) error {
		ctx := command.Context()
		if timeout != 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		var last fleet.Progress
		err := template.Follow(ctx, func(progress fleet.Progress) bool {
			last = progress
			fmt.Fprintln(command.OutOrStdout(), progress.Line)
			return watch && !progress.Ended()
		})
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			return fmt.Errorf("the rollout has not ended within %s", timeout)
		case err == nil && last.Phase != rollout.PhaseComplete:
			return errors.New("the template's revision is not rolled out")
		}
		return err
	})
}

func pauseCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "pause NAMESPACE/TEMPLATE", Short: "Give no further cluster its turn, also after an edit",
		Example: "  ocm-bridge rollout pause bridge-templates/banner",
	}
	return templateCommand(command, 0, func(template fleet.Template, _ []string) error {
		return say(command, template.Pause(command.Context()), "%s is paused. Clusters that have had their turn carry on.", template.Name)
	})
}

func resumeCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "resume NAMESPACE/TEMPLATE", Short: "End a pause",
		Example: "  ocm-bridge rollout resume bridge-templates/banner",
	}
	return templateCommand(command, 0, func(template fleet.Template, _ []string) error {
		return say(command, template.Resume(command.Context()), "%s is resumed.", template.Name)
	})
}

func undoCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "undo NAMESPACE/TEMPLATE",
		Short: "Put clusters back on the last good revision, at once",
		Long: `Put clusters back on the last good revision, at once.

Resources that only the undone revision has are deleted. The template itself stays
as it is, with an annotation, and its next edit rolls out as usual.`,
		Example: "  ocm-bridge rollout undo bridge-templates/banner",
	}
	return templateCommand(command, 0, func(template fleet.Template, _ []string) error {
		from, to, err := template.Undo(command.Context())
		return say(command, err, "Revision %d of %s is undone, and its clusters go back to revision %d.", from.Generation, template.Name, to.Generation)
	})
}

func renderCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "render NAMESPACE/TEMPLATE CLUSTER", Short: "Print the work that a cluster gets from a template, with its values in it",
		Example: "  ocm-bridge rollout render bridge-templates/banner edge-1",
	}
	return templateCommand(command, 1, func(template fleet.Template, args []string) error {
		text, err := template.Render(command.Context(), args[0])
		if err == nil {
			_, err = command.OutOrStdout().Write(text)
		}
		return err
	})
}

// say prints a line unless err is set, and returns err.
func say(command *cobra.Command, err error, format string, args ...any) error {
	if err == nil {
		fmt.Fprintf(command.OutOrStdout(), format+"\n", args...)
	}
	return err
}
