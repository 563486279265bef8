package edge

import "fmt"

const (
	// Namespace is where an enrolled edge's agents run.
	Namespace = "ocm-bridge-agent"
	// MountPath is where their pods see the broker's settings and the credentials.
	MountPath = "/etc/broker"
	// CredentialsSecret is where the agent keeps its own key, and what the hub has issued for it.
	CredentialsSecret = "credentials"
	// DefaultWorkRole is the ClusterRole that works have unless the user names another.
	DefaultWorkRole = "cluster-admin"
	// PlainBinding is the one binding of an edge whose settings list no bindings.
	PlainBinding = "ocm-bridge-agent:apply"
)

// BindingOf names the ClusterRoleBinding that gives works a role.
func BindingOf(role string) string { return PlainBinding + ":" + role }

// A WorkAgent is a program that applies works. It is a flag's value, and checks itself in JSON too.
type WorkAgent string

// The work agents.
const (
	BridgeAgent WorkAgent = "bridge" // ocm-bridge agent --apply-works
	StockAgent  WorkAgent = "stock"  // OCM's
)

// UnmarshalText takes only the name of an agent.
func (a *WorkAgent) UnmarshalText(text []byte) error {
	if *a = WorkAgent(text); *a != BridgeAgent && *a != StockAgent {
		return fmt.Errorf("the work agent is %s or %s, not %q", BridgeAgent, StockAgent, text)
	}
	return nil
}

// MarshalText returns the agent's name.
func (a WorkAgent) MarshalText() ([]byte, error) { return []byte(a), nil }
