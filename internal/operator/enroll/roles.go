package enroll

import "github.com/ocm-mqtt-bridge/bridge/deploy/edge"

// bindings returns, by name, the role of each ClusterRoleBinding that the edge may have. Applying
// a file can neither delete a binding nor change its role, so each role gets a binding of its own,
// and the YAML takes the subjects from all but the current one.
func bindings(last Settings, role string) map[string]string {
	all := last.Bindings
	if all == nil {
		// The default is always there, so that it is taken away even if the settings were lost.
		all = map[string]string{edge.BindingOf(edge.DefaultWorkRole): edge.DefaultWorkRole}
		if last.WorkRole != "" {
			all[edge.PlainBinding] = last.WorkRole
		}
	}
	all[edge.BindingOf(role)] = role
	return all
}
