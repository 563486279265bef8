package cluster_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/cluster"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/internal/fixture"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func listOf(count int, format string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ",")
}

func TestAnEdgeEditsOnlyItsOwnPartOfACluster(t *testing.T) {
	const agentAnnotation = `{"metadata":{"annotations":{"agent.open-cluster-management.io/site":"oslo"}}}`
	const configs = `{"spec":{"managedClusterClientConfigs":[{"url":"https://new:6443","caBundle":"Y2E="}]}}`
	for name, test := range map[string]struct {
		request, change string
		fault           error
	}{
		"nothing":                  {request: "{}", change: "{}"},
		"the whole object again":   {request: fixture.ServedCluster, change: "{}"},
		"an agent annotation":      {request: agentAnnotation, change: agentAnnotation},
		"client configs":           {request: configs, change: configs},
		"unaccepting is no change": {request: `{"spec":{"hubAcceptsClient":false}}`, change: "{}"},
		"another cluster":          {request: `{"metadata":{"name":"edge2"}}`, fault: wire.ErrWrongCluster},
		"a predecessor":            {request: `{"metadata":{"uid":"before"}}`, fault: wire.ErrOutdated},
		"a new label":              {request: `{"metadata":{"labels":{"a":""}}}`, fault: wire.ErrForbidden},
		"another source":           {request: `{"metadata":{"labels":{"bridge.open-cluster-management.io/source":"x"}}}`, fault: wire.ErrForbidden},
		"the hub's annotation":     {request: `{"metadata":{"annotations":{"owner":"edge"}}}`, fault: wire.ErrForbidden},
		"a look-alike annotation":  {request: `{"metadata":{"annotations":{"agent.open-cluster-management.io.x/a":""}}}`, fault: wire.ErrForbidden},
		"taints":                   {request: `{"spec":{"taints":[{"key":"k","effect":"PreferNoSelect"}]}}`, fault: wire.ErrForbidden},
		"the lease duration":       {request: `{"spec":{"leaseDurationSeconds":61}}`, fault: wire.ErrForbidden},
		"finalizers":               {request: `{"metadata":{"finalizers":["mine"]}}`, fault: wire.ErrForbidden},
		"a bad annotation key":     {request: `{"metadata":{"annotations":{"agent.open-cluster-management.io/a b":""}}}`, fault: wire.ErrMalformed},
		"a plaintext URL":          {request: `{"spec":{"managedClusterClientConfigs":[{"url":"http://a"}]}}`, fault: wire.ErrMalformed},
		"an escape in a URL":       {request: `{"spec":{"managedClusterClientConfigs":[{"url":"https://a/\u009b2J"}]}}`, fault: wire.ErrMalformed},
		"many client configs":      {request: `{"spec":{"managedClusterClientConfigs":[` + listOf(5, `{"url":"https://a%d"}`) + `]}}`, fault: wire.ErrOversize},
		"a large CA bundle":        {request: strings.Replace(configs, "Y2E=", strings.Repeat("Y2Fi", 11<<10), 1), fault: wire.ErrOversize},
		"large annotations":        {request: strings.Replace(agentAnnotation, "oslo", strings.Repeat("x", 16<<10), 1), fault: wire.ErrOversize},
	} {
		t.Run(name, func(t *testing.T) {
			r := fixture.Request(t, test.request)
			got, err := cluster.HandleUpdate(r)
			if !errors.Is(err, test.fault) {
				t.Fatalf("got %v, want %v", err, test.fault)
			} else if err == nil {
				fixture.RequireSame(t, got, fixture.FromJSON[clusterv1.ManagedCluster](t, fixture.ServedCluster, test.change))
			}
			fixture.RequireSame(t, r.Cluster, fixture.FromJSON[clusterv1.ManagedCluster](t, fixture.ServedCluster))
		})
	}
}

func TestAJoinMakesAPendingClusterAndNoMore(t *testing.T) {
	join := func(name, payload string) (*clusterv1.ManagedCluster, error) {
		return cluster.HandleJoin(handlers.Request{Source: "hub", Event: &wire.Event{Cluster: name, Payload: []byte(payload)}}, "ours")
	}
	got, err := join("edge1", fixture.Status(fixture.Condition("A", "True", fixture.Now)))
	if err != nil || !handlers.Ours(got, "hub") || handlers.Served(got, "hub") || got.Name != "edge1" || got.Status.Conditions != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	for name, request := range map[string]string{"edge1": `{"spec":{"hubAcceptsClient":true}}`, "default": "{}", "open-cluster-management-hub": "{}", "ours": "{}"} {
		if _, err := join(name, request); !errors.Is(err, wire.ErrForbidden) {
			t.Errorf("%s joining with %s gives %v", name, request, err)
		}
	}
	if got, err := cluster.HandleJoin(fixture.Request(t, "{}")); got != nil || err != nil {
		t.Errorf("joining again gives %+v, %v", got, err)
	}
}

func TestAClusterReportMergesIntoTheHubsStatus(t *testing.T) {
	earlier, edgeTime := fixture.Now.Add(-time.Hour), time.Unix(0, 0)
	accepted, healthy := fixture.Condition("HubAcceptedManagedCluster", "True", earlier), fixture.Condition("Healthy", "True", earlier)
	held := []string{fixture.Status(accepted, healthy), `{"status":{"managedNamespaces":[{"name":"a","clusterSet":"b"}]}}`}
	const facts = `{"status":{"version":{"kubernetes":"v1.34.3"},"capacity":{"cpu":"1500m","memory":"16Gi","example.com/x":12e3},"clusterClaims":[{"name":"a","value":"b"}]}}`
	for name, test := range map[string]struct {
		report, change string
		fault          error
	}{
		"facts":                      {report: facts, change: facts},
		"the same status, restamped": {report: fixture.Status(fixture.Condition("Healthy", "True", edgeTime)), change: "{}"},
		"a change gets the hub's time": {report: fixture.Status(fixture.Condition("Healthy", "False", edgeTime)),
			change: fixture.Status(accepted, fixture.Condition("Healthy", "False", fixture.Now))},
		"the hub's condition repeated": {report: fixture.Status(fixture.Condition("HubAcceptedManagedCluster", "True", edgeTime)), change: "{}"},
		"the hub's namespaces":         {report: `{"status":{"managedNamespaces":[{"name":"mine"}]}}`, change: "{}"},
		"the hub's condition changed":  {report: fixture.Status(fixture.Condition("HubAcceptedManagedCluster", "False", edgeTime)), fault: wire.ErrForbidden},
		"the bridge's condition":       {report: fixture.Status(fixture.Condition("BridgeConnected", "True", edgeTime)), fault: wire.ErrForbidden},
		"no reason":                    {report: fixture.Status(`{"type":"A","status":"True"}`), fault: wire.ErrMalformed},
		"conditions piling up":         {report: fixture.Status(listOf(32, `{"type":"A%d","status":"True","reason":"R"}`)), fault: wire.ErrOversize},
		"a long message":               {report: fixture.Status(`{"type":"A","status":"True","reason":"R","message":"` + strings.Repeat("x", 4097) + `"}`), fault: wire.ErrOversize},
		"many claims":                  {report: `{"status":{"clusterClaims":[` + listOf(129, `{"name":"c%d","value":"v"}`) + `]}}`, fault: wire.ErrOversize},
		"an empty claim":               {report: `{"status":{"clusterClaims":[{"name":"a"}]}}`, fault: wire.ErrMalformed},
		"a bad resource name":          {report: `{"status":{"allocatable":{"a b":"1"}}}`, fault: wire.ErrMalformed},
		"a huge exponent":              {report: `{"status":{"capacity":{"cpu":"1e999999999"}}}`, fault: wire.ErrMalformed},
		"a tiny exponent":              {report: `{"status":{"capacity":{"cpu":1e-999999999}}}`, fault: wire.ErrMalformed},
		"a negative quantity":          {report: `{"status":{"capacity":{"cpu":"-1"}}}`, fault: wire.ErrMalformed},
		"a repeated key":               {report: `{"status":{},"status":{}}`, fault: wire.ErrMalformed},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := cluster.HandleStatus(fixture.Request(t, test.report, held...))
			if !errors.Is(err, test.fault) {
				t.Fatalf("got %v, want %v", err, test.fault)
			} else if err == nil {
				fixture.RequireSame(t, got, fixture.FromJSON[clusterv1.ManagedCluster](t, fixture.ServedCluster, held[0], held[1], test.change))
			}
		})
	}
}
