// Package clustername keeps a new cluster from taking a namespace that has another use.
// The bridge asks it about a join, and ocm-bridge enroll about its argument.
package clustername

import (
	"context"
	"errors"
	"fmt"
	"path"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
)

// ErrTaken means that the namespace exists, and that nothing shows it to be the cluster's.
var ErrTaken = errors.New("the hub has a namespace of that name, and removing the cluster would delete it")

// CheckNamespace takes the namespace of a new cluster's name, or nil if there is none. It is the
// cluster's if it has the cluster's label, or, since users make some by hand, its lease or works.
func CheckNamespace(ctx context.Context, client *kube.Client, namespace *metav1.PartialObjectMetadata) error {
	if namespace == nil || namespace.Labels[clusterv1.ClusterNameLabelKey] == namespace.Name {
		return nil
	}
	name := namespace.Name
	if _, err := client.Get(ctx, kube.Leases, name, objects.LeaseName); !apierrors.IsNotFound(err) {
		return err
	}
	for _, works := range []kube.Resource{kube.References, kube.Works} {
		data, err := client.Raw(ctx, path.Join("/apis", works.APIVersion(), "namespaces", name, works.Resource))
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return err
		}
		list, err := kube.JSON[struct {
			Items []struct{} `json:"items"`
		}](data)
		if err != nil || len(list.Items) > 0 {
			return err
		}
	}
	return fmt.Errorf("a cluster cannot be named %s: %w. If it was made for this cluster, run kubectl label namespace %[1]s %[3]s=%[1]s",
		name, ErrTaken, clusterv1.ClusterNameLabelKey)
}
