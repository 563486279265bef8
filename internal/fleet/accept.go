package fleet

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

var errNoHub = errors.New("this cluster has no ManagedCluster CRD: point --kubeconfig or --context at the hub, or install the CRDs (docs/install.md)")

// getCluster returns nil if there is no such cluster, and an error if no bridge serves it.
func getCluster(ctx context.Context, client *hub.Client, name string) (*object, error) {
	if err := wire.CheckName(name); err != nil {
		return nil, err
	}
	data, err := client.Get(ctx, hub.Clusters, "", name)
	if apierrors.IsNotFound(err) {
		served, err := client.Serves(ctx, hub.Clusters)
		if err == nil && !served {
			err = errNoHub
		}
		return nil, err
	} else if err != nil {
		return nil, err
	}
	cluster, err := decode(data)
	if err == nil && cluster.source() == "" {
		return nil, fmt.Errorf("no bridge serves the cluster %s: it lacks the label %s", name, v1alpha1.SourceLabel)
	}
	return cluster, err
}

func errNoCluster(name string) error {
	return fmt.Errorf("there is no cluster %s: bridge status lists them, and bridge enroll adds one", name)
}

func setAccepted(ctx context.Context, client *hub.Client, cluster *object, accepted bool) error {
	if cluster.Spec.HubAcceptsClient == accepted {
		return nil
	}
	return client.Send(ctx, hub.Clusters, "", cluster.Name, hub.Patch, map[string]any{
		"metadata": map[string]any{"resourceVersion": cluster.ResourceVersion},
		"spec":     map[string]any{"hubAcceptsClient": accepted},
	})
}

// Accept lets a bridge serve a cluster that has asked to join.
func Accept(ctx context.Context, client *hub.Client, name string) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		cluster, err := getCluster(ctx, client, name)
		if err != nil {
			return err
		} else if cluster == nil {
			return errNoCluster(name)
		}
		return setAccepted(ctx, client, cluster, true)
	})
}

// Add makes sure that source has an accepted cluster of this name. It takes over no other's.
func Add(ctx context.Context, client *hub.Client, name, source string) error {
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	return retry.OnError(retry.DefaultBackoff, raced, func() error {
		switch cluster, err := getCluster(ctx, client, name); {
		case err != nil:
			return err
		case cluster == nil:
			return client.Send(ctx, hub.Clusters, "", name, hub.Create, map[string]any{
				"apiVersion": hub.Clusters.APIVersion(), "kind": hub.Clusters.Kind,
				"metadata": map[string]any{"name": name, "labels": map[string]string{v1alpha1.SourceLabel: source}},
				"spec":     map[string]any{"hubAcceptsClient": true},
			})
		case cluster.source() != source:
			return fmt.Errorf("the cluster %s belongs to the source %s, not %s: give --source-id %[2]s", name, cluster.source(), source)
		case cluster.terminating():
			return fmt.Errorf("the cluster %s is being deleted: bridge status %[1]s says what it waits for", name)
		default:
			return setAccepted(ctx, client, cluster, true)
		}
	})
}
