package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

// chartRoles returns the Roles and ClusterRoles that the chart renders.
func chartRoles(ctx context.Context, flags ...string) (roles []rbacv1.Role, err error) {
	rendered, err := exec.CommandContext(ctx, "helm", append([]string{"template", releaseName, chartDir}, flags...)...).Output()
	if err != nil {
		return nil, fmt.Errorf("helm template: %w", err)
	}
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(rendered)); ; {
		var role rbacv1.Role
		if err := decoder.Decode(&role); errors.Is(err, io.EOF) {
			return roles, nil
		} else if err != nil {
			return nil, err
		}
		if len(role.Rules) > 0 {
			roles = append(roles, role)
		}
	}
}

// chartAccount returns the kubeconfig with which the suite runs bridges. On a real hub
// it has only the chart's rules. Each test picks its own namespaces and source id, so
// here the Roles hold in all of them; the tests that install the chart run it exactly.
func chartAccount(ctx context.Context, server *testbed.Hub) (string, error) {
	if !server.Real {
		return server.Kubeconfig, nil
	}
	roles, err := chartRoles(ctx)
	if err != nil {
		return "", err
	}
	name := metav1.ObjectMeta{Name: "e2e-bridge"}
	all := &rbacv1.ClusterRole{ObjectMeta: name}
	for _, role := range roles {
		for _, rule := range role.Rules {
			if strings.HasSuffix(role.Name, ":leader") {
				rule.ResourceNames = nil
			}
			all.Rules = append(all.Rules, rule)
		}
	}
	_, roleErr := server.Kube.RbacV1().ClusterRoles().Create(ctx, all, metav1.CreateOptions{})
	_, bindingErr := server.Kube.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: name,
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: name.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: name.Name, Name: name.Name}},
	}, metav1.CreateOptions{})
	kubeconfig, err := server.ServiceAccountKubeconfig(ctx, name.Name, name.Name)
	return kubeconfig, errors.Join(roleErr, bindingErr, err)
}
