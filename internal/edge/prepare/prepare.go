package prepare

import (
	"context"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ocm-mqtt-bridge/bridge/deploy/edge"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/store"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

var roleBindings = kube.Resource{GroupVersionResource: rbacv1.SchemeGroupVersion.WithResource("clusterrolebindings")}

// For does what applying an enrolled edge's YAML cannot. No agent may be applying works meanwhile.
func For(ctx context.Context, client *kube.Client, agent edge.WorkAgent) error {
	if err := retirePlainBinding(ctx, client); err != nil {
		return err
	}
	if agent == edge.StockAgent {
		// A file that does not grant this is from a release that stored no works.
		if err := (store.Store{Client: client, Namespace: edge.Namespace}).Clear(ctx); err != nil && !apierrors.IsForbidden(err) {
			return err
		}
	}
	return CRD(ctx, client)
}

// retirePlainBinding covers the one binding whose role the settings may have wrong: it is the
// role of the first file that the edge applied. The file cannot empty it then, so it is deleted.
func retirePlainBinding(ctx context.Context, client *kube.Client) error {
	// A file that lacks the default's binding still relies on the plain one.
	_, err := client.Get(ctx, roleBindings, "", edge.BindingOf(edge.DefaultWorkRole))
	var data []byte
	if err == nil {
		data, err = client.Get(ctx, roleBindings, "", edge.PlainBinding)
	}
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil
	} else if err != nil {
		return err
	}
	binding, err := kube.JSON[rbacv1.ClusterRoleBinding](data)
	if err != nil || !slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool { return s.Name == "work-agent" }) {
		return err
	}
	if err := client.Send(ctx, roleBindings, "", edge.PlainBinding, kube.Delete, kube.Remove(binding).Body); err != nil {
		return fmt.Errorf("taking the role %s from the work agent: %w", binding.RoleRef.Name, err)
	}
	return nil
}
