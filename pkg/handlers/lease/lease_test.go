package lease_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"pgregory.net/rapid"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/internal/fixture"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/lease"
)

func leaseRenewedAt(cluster *clusterv1.ManagedCluster, at time.Time) *coordinationv1.Lease {
	return objects.NewLease(cluster.Name, at)
}

func TestALeaseIsRenewedOnlyWhenDue(t *testing.T) {
	cluster := fixture.FromJSON[clusterv1.ManagedCluster](t, fixture.ServedCluster)
	renewed := func(ago int) *coordinationv1.Lease { return leaseRenewedAt(cluster, fixture.SecondsAgo(ago)) }
	unlabelled := renewed(1)
	unlabelled.Labels = nil
	for name, test := range map[string]struct {
		lease *coordinationv1.Lease
		heard time.Time
		write bool
		again time.Duration
	}{
		"never heard":                  {},
		"first heartbeat":              {heard: fixture.Now, write: true},
		"second since the renewal":     {lease: renewed(120), heard: fixture.Now, again: 90 * time.Second},
		"third since the renewal":      {lease: renewed(180), heard: fixture.Now, write: true},
		"the last before a silence":    {lease: renewed(210), heard: fixture.SecondsAgo(150), write: true},
		"silence renews nothing":       {lease: renewed(1000), heard: fixture.SecondsAgo(1000).Add(time.Nanosecond)},
		"OCM would not see the lease":  {lease: unlabelled, heard: fixture.Now, write: true},
		"renewed by a clock far ahead": {lease: renewed(-3600), heard: fixture.Now, write: true},
	} {
		t.Run(name, func(t *testing.T) {
			got, again := lease.Renew(cluster, test.lease, test.heard, fixture.Now)
			if (got != nil) != test.write || again != test.again || got != nil && !objects.LeaseRenewed(got).Equal(test.heard) {
				t.Errorf("got %+v, and again in %s", got, again)
			}
		})
	}
}

func TestALeaseOutlivesEveryHeartbeatByTheGracePeriod(t *testing.T) {
	cluster := fixture.FromJSON[clusterv1.ManagedCluster](t, fixture.ServedCluster)
	rapid.Check(t, func(t *rapid.T) {
		now, heard, held := fixture.Now, fixture.Now, leaseRenewedAt(cluster, fixture.Now)
		var timer time.Time
		look := func() {
			renewed, again := lease.Renew(cluster, held, heard, now)
			if timer = now.Add(again); renewed != nil {
				held = renewed
			}
		}
		for _, gap := range rapid.SliceOf(rapid.IntRange(1, 400)).Draw(t, "gaps") {
			next := now.Add(time.Duration(gap) * time.Second)
			if timer.After(now) && timer.Before(next) {
				now = timer
				look()
			}
			if gap < 300 && next.Sub(objects.LeaseRenewed(held)) >= 300*time.Second {
				t.Fatalf("the lease expired in a silence of %d s", gap)
			}
			now, heard = next, next
			look()
		}
	})
}

func TestLivenessIsJudgedOnlyOnEvidence(t *testing.T) {
	type presence = lease.Presence
	long := fixture.SecondsAgo(10_000)
	wasConnected := fixture.Status(fixture.Condition("BridgeConnected", "True", long))
	wasUnknown := fixture.Status(fixture.Condition("BridgeConnected", "False", long), fixture.Condition("ManagedClusterConditionAvailable", "Unknown", long))
	const offline, unknown = "BridgeConnected=False", "BridgeConnected=False ManagedClusterConditionAvailable=Unknown"
	for name, test := range map[string]struct {
		cluster string
		renewed time.Time
		presence
		want string
	}{
		"only a work agent":         {"{}", long, presence{Listening: long, Left: true, Asks: 3, Asked: long}, ""},
		"we are not listening":      {wasConnected, long, presence{Heard: long}, ""},
		"a heartbeat":               {"{}", long, presence{Listening: long, Heard: fixture.SecondsAgo(20)}, "BridgeConnected=True again=1m40s"},
		"heard before our outage":   {wasConnected, long, presence{Listening: fixture.SecondsAgo(1), Heard: fixture.SecondsAgo(20)}, "ask"},
		"two missed heartbeats":     {wasConnected, long, presence{Listening: long, Heard: fixture.SecondsAgo(120)}, "ask"},
		"questions that never left": {wasConnected, long, presence{Listening: long, Heard: long}, "ask"},
		"waiting for an answer":     {wasConnected, long, presence{Listening: long, Heard: long, Asks: 3, Asked: fixture.SecondsAgo(5)}, "again=10s"},
		"no answer after a restart": {wasConnected, long, presence{Listening: fixture.SecondsAgo(45), Asks: 3, Asked: fixture.SecondsAgo(15)}, offline + " again=4m15s"},
		"a will":                    {wasConnected, long, presence{Listening: long, Heard: fixture.SecondsAgo(1), Left: true}, offline + " again=4m59s"},
		"the grace period is over":  {wasConnected, long, presence{Listening: long, Heard: fixture.SecondsAgo(300), Left: true}, unknown},
		"another renews the lease":  {wasConnected, fixture.SecondsAgo(60), presence{Listening: long, Heard: long, Left: true}, offline + " again=4m0s"},
		"OCM has said it already":   {wasUnknown, long, presence{Listening: long, Heard: long, Left: true}, offline},
		"no longer accepted":        {`{"spec":{"hubAcceptsClient":false}}`, long, presence{Listening: long, Heard: fixture.Now}, offline + " again=5m0s"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := fixture.FromJSON[clusterv1.ManagedCluster](t, fixture.ServedCluster, test.cluster)
			verdict := lease.Judge(cluster, leaseRenewedAt(cluster, test.renewed), test.presence, fixture.Now)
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
			fixture.RequireSame(t, strings.Join(got, " "), test.want)
		})
	}
}

func TestOnlyTheWillOfTheLastConnectionCounts(t *testing.T) {
	for events, want := range map[string]struct{ left, returned bool }{
		"beat:a":               {returned: true},
		"beat:a beat:a":        {},
		"will:a":               {left: true},
		"beat:a will:a":        {left: true},
		"beat:a beat:b will:a": {},
		"beat:a will:a beat:b": {returned: true},
		"beat:a will:a will:b": {left: true},
		"beat:a outage will:a": {left: true},
		"beat:a outage will:b": {},
	} {
		p := lease.Presence{Listening: fixture.SecondsAgo(100)}
		var returned bool
		for event := range strings.FieldsSeq(events) {
			r := fixture.Request(t, "")
			var action string
			var err error
			switch action, r.Event.Source, _ = strings.Cut(event, ":"); action {
			case "beat":
				p, returned, err = lease.HandleHeartbeat(r, p)
			case "will":
				p, err = lease.HandleWill(r, p)
				returned = false
			default:
				p = p.AfterOutage()
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		if p.Left != want.left || returned != want.returned {
			t.Errorf("after %s: left is %v and returned is %v, want %+v", events, p.Left, returned, want)
		}
	}
}
