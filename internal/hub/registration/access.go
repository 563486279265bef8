package registration

import (
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
)

// Needs returns the least rights with which the service works.
func Needs(profileNamespace string) []kube.Access {
	return []kube.Access{
		{Resource: kube.Clusters, Verbs: []string{"get", "list", "watch", "create", "patch"}},
		{Resource: kube.Clusters, Subresource: "status", Verbs: []string{"patch"}},
		{Resource: kube.Namespaces, Verbs: []string{"list", "watch", "create"}},
		{Resource: kube.Leases, Name: handlers.LeaseName, Verbs: []string{"get", "list", "watch", "patch"}},
		{Resource: kube.Leases, Verbs: []string{"create"}}, // RBAC cannot limit this to a name
		{Resource: kube.AddOns, Verbs: []string{"get", "list", "watch"}},
		{Resource: kube.AddOns, Subresource: "status", Verbs: []string{"patch"}},
		{Resource: kube.Profiles, Namespace: profileNamespace, Verbs: []string{"get", "list", "watch", "create", "patch", "delete"}},
		{Resource: kube.Profiles, Subresource: "status", Namespace: profileNamespace, Verbs: []string{"patch"}},
		{Resource: kube.Events, Namespace: profileNamespace, Verbs: []string{"create"}},
	}
}
