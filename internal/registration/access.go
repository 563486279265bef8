package registration

import (
	"github.com/ocm-mqtt-bridge/bridge/internal/hub"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
)

// Needs returns the least rights with which the service works.
func Needs(profileNamespace string) []hub.Access {
	return []hub.Access{
		{Resource: hub.Clusters, Verbs: []string{"get", "list", "watch", "create", "patch"}},
		{Resource: hub.Clusters, Subresource: "status", Verbs: []string{"patch"}},
		{Resource: hub.Namespaces, Verbs: []string{"list", "watch", "create"}},
		{Resource: hub.Leases, Name: handlers.LeaseName, Verbs: []string{"get", "list", "watch", "patch"}},
		{Resource: hub.Leases, Verbs: []string{"create"}}, // RBAC cannot limit this to a name
		{Resource: hub.AddOns, Verbs: []string{"get", "list", "watch"}},
		{Resource: hub.AddOns, Subresource: "status", Verbs: []string{"patch"}},
		{Resource: hub.Profiles, Namespace: profileNamespace, Verbs: []string{"get", "list", "watch", "create", "patch", "delete"}},
		{Resource: hub.Profiles, Subresource: "status", Namespace: profileNamespace, Verbs: []string{"patch"}},
		{Resource: hub.Events, Namespace: profileNamespace, Verbs: []string{"create"}},
	}
}
