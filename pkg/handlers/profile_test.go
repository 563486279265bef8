package handlers_test

import (
	"testing"

	clusterv1 "open-cluster-management.io/api/cluster/v1"
	inventory "sigs.k8s.io/cluster-inventory-api/apis/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
)

func TestAProfileFollowsItsClusterIfItIsOurs(t *testing.T) {
	const (
		none, same  = "", "{}"
		unaccepted  = `{"spec":{"hubAcceptsClient":false}}`
		terminating = `{"metadata":{"deletionTimestamp":"2027-01-01T00:00:00Z"}}`
		otherSource = `{"metadata":{"labels":{"bridge.open-cluster-management.io/source":"other"}}}`
		foreign     = `{"spec":{"displayName":"theirs","clusterManager":{"name":"open-cluster-management"}}}`
		drifted     = `{"metadata":{"labels":null},"spec":{"displayName":"x"},"status":null}`
		additions   = `{"metadata":{"labels":{"mine":"kept"}},"status":{"accessProviders":[{"name":"kept"}]}}`
		facts       = `{"metadata":{"labels":{"cluster.open-cluster-management.io/clusterset":"shops"}},"status":{"version":{"kubernetes":"v1.34.3"},
			"clusterClaims":[{"name":"a","value":"1"},{"name":"a","value":"repeated"},{"name":"empty"}]}}`
		synced = `{"apiVersion":"multicluster.x-k8s.io/v1alpha1","kind":"ClusterProfile",
			"metadata":{"name":"edge1","namespace":"inventory","labels":{"x-k8s.io/cluster-manager":"ocm-mqtt-bridge","multicluster.x-k8s.io/clusterset":"shops",
				"bridge.open-cluster-management.io/source":"hub","open-cluster-management.io/cluster-name":"edge1"}},
			"spec":{"displayName":"edge1","clusterManager":{"name":"ocm-mqtt-bridge"}},
			"status":{"version":{"kubernetes":"v1.34.3"},"properties":[{"name":"a","value":"1"}]}}`
	)
	clusterConditions := statusJSON(conditionJSON("ManagedClusterJoined", "True", secondsAgo(9)), conditionJSON("ManagedClusterConditionAvailable", "False", secondsAgo(9)))
	profileConditions := statusJSON(conditionJSON("ControlPlaneHealthy", "False", hubTime), conditionJSON("Joined", "True", hubTime))
	profileWith := func(edit string) *inventory.ClusterProfile {
		if edit == none {
			return nil
		}
		return fromJSON[inventory.ClusterProfile](t, synced, profileConditions, edit)
	}
	for name, test := range map[string]struct{ cluster, profile, want string }{
		"made for a served cluster":        {same, none, same},
		"not for a pending one":            {unaccepted, none, none},
		"not for a terminating one":        {terminating, none, none},
		"not for another source's":         {otherSource, none, none},
		"in sync":                          {same, same, same},
		"repaired":                         {same, drifted, same},
		"others' additions stay":           {same, additions, additions},
		"kept after unaccepting":           {unaccepted, same, same},
		"deleted with its cluster":         {none, same, none},
		"deleted if the cluster moves":     {otherSource, same, none},
		"adopted if it moves to us":        {same, otherSource, same},
		"another bridge's":                 {otherSource, otherSource, otherSource},
		"another bridge's orphan":          {none, otherSource, otherSource},
		"another manager's":                {same, foreign, foreign},
		"another manager's orphan":         {none, foreign, foreign},
		"conditions that the cluster lost": {`{"status":{"conditions":null}}`, same, `{"status":{"conditions":null}}`},
		"leaving the cluster set": {`{"metadata":{"labels":{"cluster.open-cluster-management.io/clusterset":null}}}`, same,
			`{"metadata":{"labels":{"multicluster.x-k8s.io/clusterset":null}}}`},
	} {
		t.Run(name, func(t *testing.T) {
			var cluster *clusterv1.ManagedCluster
			if test.cluster != none {
				cluster = fromJSON[clusterv1.ManagedCluster](t, servedClusterJSON, facts, clusterConditions, test.cluster)
			}
			held := profileWith(test.profile)
			requireSame(t, handlers.WantedProfile(held, cluster, "hub", "inventory", hubTime), profileWith(test.want))
			requireSame(t, held, profileWith(test.profile))
		})
	}
}
