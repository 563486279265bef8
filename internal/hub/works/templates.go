package works

import (
	"context"
	"log/slog"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// ApplyTemplate is Apply for a template, if it exists.
func (c *Caches) ApplyTemplate(ctx context.Context, key v1alpha1.WorkReference, decide func(*work.Template) *kube.Write[*work.Template]) error {
	cache := c.Templates[key.Namespace]
	if cache == nil {
		return nil
	}
	err := cache.Apply(ctx, key.Namespace, key.Name, func(template *work.Template) *kube.Write[*work.Template] {
		if template == nil {
			return nil
		}
		return decide(template)
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// SetConditions returns the write that replaces those of a template's conditions that the caller owns, if one is due.
// It leaves the rest of the status to OCM's controller.
func SetConditions(template *work.Template, owns func(metav1.Condition) bool, wanted []metav1.Condition) *kube.Write[*work.Template] {
	conditions := slices.DeleteFunc(slices.Clone(template.Conditions), owns)
	changed := len(conditions)+len(wanted) != len(template.Conditions)
	for _, want := range wanted {
		stored := meta.FindStatusCondition(template.Conditions, want.Type)
		stamped := objects.Stamped(&want, stored, template.Generation, metav1.Now())
		conditions, changed = append(conditions, *stamped), changed || stamped != stored
	}
	if !changed {
		return nil
	}
	return &kube.Write[*work.Template]{Verb: kube.PatchStatus, Body: map[string]any{
		"metadata": map[string]any{"resourceVersion": template.ResourceVersion},
		"status":   map[string]any{"conditions": conditions},
	}}
}

// Warn records an Event about a template.
func (c *Caches) Warn(ctx context.Context, template *work.Template, reason, message string, log *slog.Logger) {
	now := metav1.Now()
	err := c.Client.Send(ctx, kube.Events, template.Namespace, "", kube.Create, corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: template.Name + "-"},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: kube.Templates.APIVersion(), Kind: kube.Templates.Kind, Namespace: template.Namespace, Name: template.Name, UID: template.UID,
		},
		Type: corev1.EventTypeWarning, Reason: reason, Message: message,
		Source: corev1.EventSource{Component: "ocm-mqtt-bridge"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
	if err != nil && !apierrors.IsNotFound(err) && ctx.Err() == nil { // not every hub has Events
		log.Warn("recording an Event failed", "error", err)
	}
}
