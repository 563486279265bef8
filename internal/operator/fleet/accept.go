package fleet

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"

	"github.com/ocm-mqtt-bridge/bridge/internal/clustername"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

var errNoHub = errors.New("this cluster has no ManagedCluster CRD: point --kubeconfig or --context at the hub, or install the CRDs (docs/install.md)")

// findCluster returns nil if there is no such cluster.
func findCluster(ctx context.Context, client *kube.Client, name string) (*object, error) {
	if err := wire.CheckName(name); err != nil {
		return nil, err
	}
	data, err := client.Get(ctx, kube.Clusters, "", name)
	if apierrors.IsNotFound(err) {
		served, err := client.Serves(ctx, kube.Clusters)
		if err == nil && !served {
			err = errNoHub
		}
		return nil, err
	} else if err != nil {
		return nil, err
	}
	return decode(data)
}

// getCluster is findCluster, with an error for a cluster that no bridge serves.
func getCluster(ctx context.Context, client *kube.Client, name string) (*object, error) {
	cluster, err := findCluster(ctx, client, name)
	if err == nil && cluster.unlabelled() {
		return nil, errUnlabelled(name)
	}
	return cluster, err
}

func errUnlabelled(name string) error {
	return fmt.Errorf("no bridge serves the cluster %s: it lacks the label %s", name, v1alpha1.SourceLabel)
}

func errNoCluster(name string) error {
	return fmt.Errorf("there is no cluster %s: ocm-bridge status lists them, and ocm-bridge enroll adds one", name)
}

// checkName also heeds the bridge, which alone knows the namespaces that its flags name.
func checkName(cluster *object) error {
	if allowed := cluster.condition(objects.ConditionNameAllowed); allowed.Status == metav1.ConditionFalse {
		return errors.New(printable(allowed.Message))
	}
	return objects.CheckClusterName(cluster.Name)
}

func setAccepted(ctx context.Context, client *kube.Client, cluster *object, accepted bool) error {
	if cluster.Spec.HubAcceptsClient == accepted {
		return nil
	}
	return client.Send(ctx, kube.Clusters, "", cluster.Name, kube.Patch, map[string]any{
		"metadata": map[string]any{"resourceVersion": cluster.ResourceVersion},
		"spec":     map[string]any{"hubAcceptsClient": accepted},
	})
}

// Accept lets a bridge serve a cluster that has asked to join.
func Accept(ctx context.Context, client *kube.Client, name string) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		cluster, err := getCluster(ctx, client, name)
		if err != nil {
			return err
		} else if cluster == nil {
			return errNoCluster(name)
		}
		if err := checkName(cluster); err != nil {
			return err
		}
		return setAccepted(ctx, client, cluster, true)
	})
}

// Add makes sure that source has a cluster of this name, and takes over no other's. It never undoes
// an un-acceptance or a removal: it accepts only at a first enrolment, and only what was never accepted.
func Add(ctx context.Context, client *kube.Client, name, source string, given labels.Set, first bool) (accepted bool, err error) {
	err = retry.OnError(retry.DefaultBackoff, raced, func() error {
		cluster, err := getCluster(ctx, client, name)
		switch {
		case err != nil:
			return err
		case cluster == nil:
			accepted = first
			return create(ctx, client, name, labels.Merge(given, labels.Set{v1alpha1.SourceLabel: source}), accepted)
		case cluster.source() != source:
			return fmt.Errorf("the cluster %s belongs to the source %s, not %s: give --source-id %[2]s", name, cluster.source(), source)
		case cluster.terminating():
			return fmt.Errorf("the cluster %s is being deleted: ocm-bridge status %[1]s says what it waits for", name)
		case cluster.Annotations.Applicant != "" && !cluster.Spec.HubAcceptsClient && cluster.Generation == 1 && first:
			return fmt.Errorf("an edge has asked to join as %s with a token: accept that one, or delete its ManagedCluster first", name)
		}
		if err := checkName(cluster); err != nil {
			return err
		}
		// Un-accepting changes the spec, and so the generation.
		accepted = cluster.Spec.HubAcceptsClient || first && cluster.Generation == 1
		if err := setAccepted(ctx, client, cluster, accepted); err != nil || len(given) == 0 {
			return err
		}
		return client.Send(ctx, kube.Clusters, "", name, kube.Patch, map[string]any{"metadata": map[string]any{"labels": given}})
	})
	return accepted, err
}

func create(ctx context.Context, client *kube.Client, name string, given labels.Set, accepted bool) error {
	if err := objects.CheckClusterName(name); err != nil {
		return err
	}
	var namespace *metav1.PartialObjectMetadata
	data, err := client.Get(ctx, kube.Namespaces, "", name)
	if err == nil {
		namespace, err = kube.JSON[metav1.PartialObjectMetadata](data)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("looking for a namespace named %s: %w", name, err)
	}
	if err := clustername.CheckNamespace(ctx, client, namespace); err != nil {
		return err
	}
	return client.Send(ctx, kube.Clusters, "", name, kube.Create, map[string]any{
		"apiVersion": kube.Clusters.APIVersion(), "kind": kube.Clusters.Kind,
		"metadata": map[string]any{"name": name, "labels": given},
		"spec":     map[string]any{"hubAcceptsClient": accepted},
	})
}
