package main

import (
	"context"
	"log/slog"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	operator "github.com/ocm-mqtt-bridge/bridge/internal/operator/fleet"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// banner is the template of examples/template.yaml, as the rollout commands see it.
func (w *world) banner() (operator.Template, error) {
	client, err := kube.NewClient(w.hub.Config, slog.New(slog.DiscardHandler))
	return operator.Template{Client: client, Name: v1alpha1.WorkReference{Namespace: "bridge-templates", Name: "banner"}}, err
}

// rollOut edits the template and follows its rollout to the end. What the status command would print last is the step's remark.
func (w *world) rollOut(ctx context.Context, oldNew ...string) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	template, err := w.banner()
	if err != nil {
		return err
	}
	if err := w.apply(ctx, kube.Templates, "template.yaml", oldNew...); err != nil {
		return err
	}
	return template.Follow(ctx, func(progress operator.Progress) bool {
		w.remark = progress.Line
		return !progress.Ended()
	})
}

func (w *world) undo(ctx context.Context) error {
	template, err := w.banner()
	if err == nil {
		_, _, err = template.Undo(ctx)
	}
	return err
}
