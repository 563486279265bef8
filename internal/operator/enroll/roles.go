package enroll

import (
	"context"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// DefaultWorkRole is the ClusterRole that works have unless the user names another.
const DefaultWorkRole = "cluster-admin"

// plainBinding is the one binding of an edge whose settings list no Bindings.
const plainBinding = "ocm-bridge-agent:apply"

var roleBindings = kube.Resource{GroupVersionResource: rbacv1.SchemeGroupVersion.WithResource("clusterrolebindings")}

func bindingOf(role string) string { return plainBinding + ":" + role }

// bindings returns, by name, the role of each ClusterRoleBinding that the edge may have. Applying
// a file can neither delete a binding nor change its role, so each role gets a binding of its own,
// and the YAML takes the subjects from all but the current one.
func bindings(last Settings, role string) map[string]string {
	all := last.Bindings
	if all == nil {
		// The default is always there, so that it is taken away even if the settings were lost.
		all = map[string]string{bindingOf(DefaultWorkRole): DefaultWorkRole}
		if last.WorkRole != "" {
			all[plainBinding] = last.WorkRole
		}
	}
	all[bindingOf(role)] = role
	return all
}

// retirePlainBinding covers the one binding whose role the settings may have wrong: it is the
// role of the first file that the edge applied. The file cannot empty it then, so it is deleted.
func retirePlainBinding(ctx context.Context, client *kube.Client) error {
	// A file that lacks the default's binding still relies on the plain one.
	_, err := client.Get(ctx, roleBindings, "", bindingOf(DefaultWorkRole))
	var data []byte
	if err == nil {
		data, err = client.Get(ctx, roleBindings, "", plainBinding)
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
	if err := client.Send(ctx, roleBindings, "", plainBinding, kube.Delete, kube.Remove(binding).Body); err != nil {
		return fmt.Errorf("taking the role %s from the work agent: %w", binding.RoleRef.Name, err)
	}
	return nil
}
