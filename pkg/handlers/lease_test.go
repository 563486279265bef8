package handlers_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"pgregory.net/rapid"

	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
)

func secondsAgo(seconds int) time.Time { return hubTime.Add(-time.Duration(seconds) * time.Second) }

func leaseRenewedAt(cluster *clusterv1.ManagedCluster, at time.Time) *coordinationv1.Lease {
	lease, _ := handlers.RenewLease(cluster, nil, at, at)
	return lease
}

func TestALeaseIsRenewedOnlyWhenDue(t *testing.T) {
	cluster := fromJSON[clusterv1.ManagedCluster](t, servedClusterJSON)
	renewed := func(ago int) *coordinationv1.Lease { return leaseRenewedAt(cluster, secondsAgo(ago)) }
	unlabelled := renewed(1)
	unlabelled.Labels = nil
	for name, test := range map[string]struct {
		lease *coordinationv1.Lease
		heard time.Time
		write bool
		again time.Duration
	}{
		"never heard":                  {},
		"first heartbeat":              {heard: hubTime, write: true},
		"second since the renewal":     {lease: renewed(120), heard: hubTime, again: 90 * time.Second},
		"third since the renewal":      {lease: renewed(180), heard: hubTime, write: true},
		"the last before a silence":    {lease: renewed(210), heard: secondsAgo(150), write: true},
		"silence renews nothing":       {lease: renewed(1000), heard: secondsAgo(1000).Add(time.Nanosecond)},
		"OCM would not see the lease":  {lease: unlabelled, heard: hubTime, write: true},
		"renewed by a clock far ahead": {lease: renewed(-3600), heard: hubTime, write: true},
	} {
		t.Run(name, func(t *testing.T) {
			got, again := handlers.RenewLease(cluster, test.lease, test.heard, hubTime)
			if (got != nil) != test.write || again != test.again || got != nil && !handlers.LeaseRenewed(got).Equal(test.heard) {
				t.Errorf("got %+v, and again in %s", got, again)
			}
		})
	}
}

func TestALeaseOutlivesEveryHeartbeatByTheGracePeriod(t *testing.T) {
	cluster := fromJSON[clusterv1.ManagedCluster](t, servedClusterJSON)
	rapid.Check(t, func(t *rapid.T) {
		now, heard, lease := hubTime, hubTime, leaseRenewedAt(cluster, hubTime)
		var timer time.Time
		look := func() {
			renewed, again := handlers.RenewLease(cluster, lease, heard, now)
			if timer = now.Add(again); renewed != nil {
				lease = renewed
			}
		}
		for _, gap := range rapid.SliceOf(rapid.IntRange(1, 400)).Draw(t, "gaps") {
			next := now.Add(time.Duration(gap) * time.Second)
			if timer.After(now) && timer.Before(next) {
				now = timer
				look()
			}
			if gap < 300 && next.Sub(handlers.LeaseRenewed(lease)) >= 300*time.Second {
				t.Fatalf("the lease expired in a silence of %d s", gap)
			}
			now, heard = next, next
			look()
		}
	})
}

func TestLivenessIsJudgedOnlyOnEvidence(t *testing.T) {
	type presence = handlers.Presence
	long := secondsAgo(10_000)
	wasConnected := statusJSON(conditionJSON("BridgeConnected", "True", long))
	wasUnknown := statusJSON(conditionJSON("BridgeConnected", "False", long), conditionJSON("ManagedClusterConditionAvailable", "Unknown", long))
	const offline, unknown = "BridgeConnected=False", "BridgeConnected=False ManagedClusterConditionAvailable=Unknown"
	for name, test := range map[string]struct {
		cluster string
		renewed time.Time
		presence
		want string
	}{
		"only a work agent":         {"{}", long, presence{Listening: long, Left: true, Asks: 3, Asked: long}, ""},
		"we are not listening":      {wasConnected, long, presence{Heard: long}, ""},
		"a heartbeat":               {"{}", long, presence{Listening: long, Heard: secondsAgo(20)}, "BridgeConnected=True again=1m40s"},
		"heard before our outage":   {wasConnected, long, presence{Listening: secondsAgo(1), Heard: secondsAgo(20)}, "ask"},
		"two missed heartbeats":     {wasConnected, long, presence{Listening: long, Heard: secondsAgo(120)}, "ask"},
		"questions that never left": {wasConnected, long, presence{Listening: long, Heard: long}, "ask"},
		"waiting for an answer":     {wasConnected, long, presence{Listening: long, Heard: long, Asks: 3, Asked: secondsAgo(5)}, "again=10s"},
		"no answer after a restart": {wasConnected, long, presence{Listening: secondsAgo(45), Asks: 3, Asked: secondsAgo(15)}, offline + " again=4m15s"},
		"a will":                    {wasConnected, long, presence{Listening: long, Heard: secondsAgo(1), Left: true}, offline + " again=4m59s"},
		"the grace period is over":  {wasConnected, long, presence{Listening: long, Heard: secondsAgo(300), Left: true}, unknown},
		"another renews the lease":  {wasConnected, secondsAgo(60), presence{Listening: long, Heard: long, Left: true}, offline + " again=4m0s"},
		"OCM has said it already":   {wasUnknown, long, presence{Listening: long, Heard: long, Left: true}, offline},
		"no longer accepted":        {`{"spec":{"hubAcceptsClient":false}}`, long, presence{Listening: long, Heard: hubTime}, offline + " again=5m0s"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := fromJSON[clusterv1.ManagedCluster](t, servedClusterJSON, test.cluster)
			verdict := handlers.JudgeLiveness(cluster, leaseRenewedAt(cluster, test.renewed), test.presence, hubTime)
			var got []string
			for _, c := range verdict.Conditions {
				got = append(got, fmt.Sprint(c.Type, "=", c.Status))
			}
			if verdict.Ask {
				got = append(got, "ask")
			}
			if verdict.Again > 0 {
				got = append(got, "again="+verdict.Again.String())
			}
			requireSame(t, strings.Join(got, " "), test.want)
		})
	}
}
