package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/yaml"

	"github.com/ocm-mqtt-bridge/bridge/deploy/edge"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// The names differ, since a work and a reference of one name in a cluster would conflict.
const (
	UpgradeWork     = "ocm-bridge-upgrade"
	UpgradeTemplate = "ocm-bridge-agent"
)

// An Upgrade says which agent edges should run.
type Upgrade struct {
	Image    string
	ToOurs   bool
	Patience time.Duration
}

// Stages say which clusters an upgrade goes to, and in which order.
type Stages struct {
	Namespace, Selector string
	MaxConcurrency      string
	Canaries            []string // groups
}

func (u Upgrade) spec() (spec map[string]any, err error) {
	job := "upgrade-" + strings.ToLower(rand.Text()[:10])
	args := []string{"upgrade-edge", "--job=" + job, "--image=" + u.Image, "--timeout=" + u.Patience.String(), "--mqtt-config=" + edge.MountPath + "/mqtt.yaml"}
	if u.ToOurs {
		args = append(args, "--switch-work-agent")
	}
	text, err := edge.Upgrade{Job: job, Image: u.Image, Args: args}.Render()
	if err == nil {
		err = yaml.Unmarshal(text, &spec)
	}
	return spec, err
}

func newObject(resource kube.Resource, namespace, name string, spec map[string]any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": resource.APIVersion(), "kind": resource.Kind, "metadata": map[string]any{"namespace": namespace, "name": name}, "spec": spec,
	}}
}

// Work returns the ManifestWork that upgrades one cluster.
func (u Upgrade) Work(cluster string) (*unstructured.Unstructured, error) {
	spec, err := u.spec()
	return newObject(kube.Works, cluster, UpgradeWork, spec), err
}

// Template returns the template that upgrades a fleet in stages.
func (u Upgrade) Template(stages Stages) (*unstructured.Unstructured, error) {
	if _, err := labels.Parse(stages.Selector); err != nil {
		return nil, fmt.Errorf("--selector: %w", err)
	}
	window := intstr.Parse(stages.MaxConcurrency)
	if size, err := intstr.GetScaledValueFromIntOrPercent(&window, 100, true); err != nil || size < 1 {
		return nil, fmt.Errorf("--max-concurrency is a positive number or a percentage, not %q", stages.MaxConcurrency)
	}
	progressive := map[string]any{"maxConcurrency": window}
	var groups []any
	for _, group := range stages.Canaries {
		groups = append(groups, map[string]any{"groupName": group})
		progressive["mandatoryDecisionGroups"] = groups
	}
	spec, err := u.spec()
	template := newObject(kube.Templates, stages.Namespace, UpgradeTemplate, map[string]any{
		"manifestWorkTemplate": spec,
		"placementRefs":        []any{map[string]any{"name": "none", "rolloutStrategy": map[string]any{"type": "Progressive", "progressive": progressive}}},
	})
	template.SetAnnotations(map[string]string{v1alpha1.ClusterSelectorAnnotation: stages.Selector})
	return template, err
}

// StoreUpgrade creates a work or a template, or gives the one that exists its spec and selector.
func StoreUpgrade(ctx context.Context, client *kube.Client, wanted *unstructured.Unstructured) error {
	resource, namespace, name := kube.Templates, wanted.GetNamespace(), wanted.GetName()
	if wanted.GetKind() == kube.Works.Kind {
		resource = kube.Works
		if _, err := Source(ctx, client, namespace); err != nil {
			return err
		}
	}
	return retry.OnError(retry.DefaultBackoff, raced, func() error {
		data, err := client.Get(ctx, resource, namespace, name)
		if apierrors.IsNotFound(err) {
			return client.Send(ctx, resource, namespace, name, kube.Create, wanted)
		}
		held := &unstructured.Unstructured{}
		if err := errors.Join(err, held.UnmarshalJSON(data)); err != nil {
			return err
		}
		held.Object["spec"] = wanted.Object["spec"]
		held.SetAnnotations(labels.Merge(held.GetAnnotations(), wanted.GetAnnotations()))
		return client.Send(ctx, resource, namespace, name, kube.Update, held)
	})
}
