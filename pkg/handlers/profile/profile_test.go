package profile_test

import (
	"testing"

	clusterv1 "open-cluster-management.io/api/cluster/v1"
	inventory "sigs.k8s.io/cluster-inventory-api/apis/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/internal/fixture"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/profile"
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
	clusterConditions := fixture.Status(fixture.Condition("ManagedClusterJoined", "True", fixture.SecondsAgo(9)), fixture.Condition("ManagedClusterConditionAvailable", "False", fixture.SecondsAgo(9)))
	profileConditions := fixture.Status(fixture.Condition("ControlPlaneHealthy", "False", fixture.Now), fixture.Condition("Joined", "True", fixture.Now))
	profileWith := func(edit string) *inventory.ClusterProfile {
		if edit == none {
			return nil
		}
		return fixture.FromJSON[inventory.ClusterProfile](t, synced, profileConditions, edit)
	}
	for name, test := range map[string]struct {
		cluster, profile, want string
		reason                 profile.Reason
	}{
		"made for a served cluster":        {same, none, same, profile.Missing},
		"not for a pending one":            {unaccepted, none, none, profile.NotWanted},
		"not for a terminating one":        {terminating, none, none, profile.NotWanted},
		"not for another source's":         {otherSource, none, none, profile.NotWanted},
		"in sync":                          {same, same, same, profile.Follows},
		"repaired":                         {same, drifted, same, profile.Follows},
		"others' additions stay":           {same, additions, additions, profile.Follows},
		"kept after unaccepting":           {unaccepted, same, same, profile.Follows},
		"deleted with its cluster":         {none, same, none, profile.ClusterGone},
		"deleted if the cluster moves":     {otherSource, same, none, profile.ClusterGone},
		"adopted if it moves to us":        {same, otherSource, same, profile.Follows},
		"another bridge's":                 {otherSource, otherSource, otherSource, profile.LeftAlone},
		"another bridge's orphan":          {none, otherSource, otherSource, profile.LeftAlone},
		"another manager's":                {same, foreign, foreign, profile.NameTaken},
		"another manager's orphan":         {none, foreign, foreign, profile.LeftAlone},
		"conditions that the cluster lost": {`{"status":{"conditions":null}}`, same, `{"status":{"conditions":null}}`, profile.Follows},
		"leaving the cluster set": {`{"metadata":{"labels":{"cluster.open-cluster-management.io/clusterset":null}}}`, same,
			`{"metadata":{"labels":{"multicluster.x-k8s.io/clusterset":null}}}`, profile.Follows},
	} {
		t.Run(name, func(t *testing.T) {
			var cluster *clusterv1.ManagedCluster
			if test.cluster != none {
				cluster = fixture.FromJSON[clusterv1.ManagedCluster](t, fixture.ServedCluster, facts, clusterConditions, test.cluster)
			}
			held := profileWith(test.profile)
			got, reason := profile.HandleChange(held, cluster, "hub", "inventory", fixture.Now)
			fixture.RequireSame(t, got, profileWith(test.want))
			fixture.RequireSame(t, reason, test.reason)
			fixture.RequireSame(t, held, profileWith(test.profile))
		})
	}
}
