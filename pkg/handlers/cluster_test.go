package handlers_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

var hubTime = time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)

// fromJSON returns the first document with the others applied as merge patches.
func fromJSON[T any](t *testing.T, documents ...string) *T {
	t.Helper()
	var object T
	for _, document := range documents {
		var err error
		if object, err = objects.ApplyMergePatch(object, []byte(document)); err != nil {
			t.Fatalf("%s: %v", document, err)
		}
	}
	return &object
}

func requireSame(t *testing.T, got, want any) {
	t.Helper()
	if !equality.Semantic.DeepEqual(got, want) {
		gotJSON, _ := json.Marshal(got)
		wantJSON, _ := json.Marshal(want)
		t.Errorf("got  %s\nwant %s", gotJSON, wantJSON)
	}
}

func conditionJSON(kind, status string, at time.Time) string {
	return fmt.Sprintf(`{"type":%q,"status":%q,"reason":"Why","lastTransitionTime":%q}`, kind, status, at.Format(time.RFC3339))
}

func statusJSON(conditions ...string) string {
	return `{"status":{"conditions":[` + strings.Join(conditions, ",") + `]}}`
}

func listOf(count int, format string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ",")
}

const servedClusterJSON = `{
	"metadata":{"name":"edge1","labels":{"bridge.open-cluster-management.io/source":"hub"},
		"annotations":{"owner":"admin","agent.open-cluster-management.io/old":"1"},"finalizers":["hold"]},
	"spec":{"hubAcceptsClient":true,"leaseDurationSeconds":60,"taints":[{"key":"k","effect":"NoSelect"}],
		"managedClusterClientConfigs":[{"url":"https://old"}]}}`

func TestAnEdgeEditsOnlyItsOwnPartOfACluster(t *testing.T) {
	const agentAnnotation = `{"metadata":{"annotations":{"agent.open-cluster-management.io/site":"oslo"}}}`
	const configs = `{"spec":{"managedClusterClientConfigs":[{"url":"https://new:6443","caBundle":"Y2E="}]}}`
	for name, test := range map[string]struct {
		request, change string
		fault           error
	}{
		"nothing":                  {request: "{}", change: "{}"},
		"the whole object again":   {request: servedClusterJSON, change: "{}"},
		"an agent annotation":      {request: agentAnnotation, change: agentAnnotation},
		"client configs":           {request: configs, change: configs},
		"unaccepting is no change": {request: `{"spec":{"hubAcceptsClient":false}}`, change: "{}"},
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
			held := fromJSON[clusterv1.ManagedCluster](t, servedClusterJSON)
			got, err := handlers.UpdateCluster(held, fromJSON[clusterv1.ManagedCluster](t, test.request))
			if !errors.Is(err, test.fault) {
				t.Fatalf("got %v, want %v", err, test.fault)
			} else if err == nil {
				requireSame(t, got, fromJSON[clusterv1.ManagedCluster](t, servedClusterJSON, test.change))
			}
			requireSame(t, held, fromJSON[clusterv1.ManagedCluster](t, servedClusterJSON))
		})
	}
}

func TestAJoinMakesAPendingClusterAndNoMore(t *testing.T) {
	got, err := handlers.JoinCluster("edge1", "hub", fromJSON[clusterv1.ManagedCluster](t, statusJSON(conditionJSON("A", "True", hubTime))))
	if err != nil || !handlers.Ours(got, "hub") || handlers.Served(got, "hub") || got.Name != "edge1" || got.Status.Conditions != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	for name, request := range map[string]string{"edge1": `{"spec":{"hubAcceptsClient":true}}`, "default": "{}", "open-cluster-management-hub": "{}"} {
		if _, err := handlers.JoinCluster(name, "hub", fromJSON[clusterv1.ManagedCluster](t, request)); !errors.Is(err, wire.ErrForbidden) {
			t.Errorf("%s joining with %s gives %v", name, request, err)
		}
	}
}

func TestAClusterReportMergesIntoTheHubsStatus(t *testing.T) {
	earlier, edgeTime := hubTime.Add(-time.Hour), time.Unix(0, 0)
	accepted, healthy := conditionJSON("HubAcceptedManagedCluster", "True", earlier), conditionJSON("Healthy", "True", earlier)
	held := []string{statusJSON(accepted, healthy), `{"status":{"managedNamespaces":[{"name":"a","clusterSet":"b"}]}}`}
	const facts = `{"status":{"version":{"kubernetes":"v1.34.3"},"capacity":{"cpu":"1500m","memory":"16Gi","example.com/x":12e3},"clusterClaims":[{"name":"a","value":"b"}]}}`
	for name, test := range map[string]struct {
		report, change string
		fault          error
	}{
		"facts":                      {report: facts, change: facts},
		"the same status, restamped": {report: statusJSON(conditionJSON("Healthy", "True", edgeTime)), change: "{}"},
		"a change gets the hub's time": {report: statusJSON(conditionJSON("Healthy", "False", edgeTime)),
			change: statusJSON(accepted, conditionJSON("Healthy", "False", hubTime))},
		"the hub's condition repeated": {report: statusJSON(conditionJSON("HubAcceptedManagedCluster", "True", edgeTime)), change: "{}"},
		"the hub's namespaces":         {report: `{"status":{"managedNamespaces":[{"name":"mine"}]}}`, change: "{}"},
		"the hub's condition changed":  {report: statusJSON(conditionJSON("HubAcceptedManagedCluster", "False", edgeTime)), fault: wire.ErrForbidden},
		"the bridge's condition":       {report: statusJSON(conditionJSON("BridgeConnected", "True", edgeTime)), fault: wire.ErrForbidden},
		"no reason":                    {report: statusJSON(`{"type":"A","status":"True"}`), fault: wire.ErrMalformed},
		"conditions piling up":         {report: statusJSON(listOf(32, `{"type":"A%d","status":"True","reason":"R"}`)), fault: wire.ErrOversize},
		"a long message":               {report: statusJSON(`{"type":"A","status":"True","reason":"R","message":"` + strings.Repeat("x", 4097) + `"}`), fault: wire.ErrOversize},
		"many claims":                  {report: `{"status":{"clusterClaims":[` + listOf(129, `{"name":"c%d","value":"v"}`) + `]}}`, fault: wire.ErrOversize},
		"an empty claim":               {report: `{"status":{"clusterClaims":[{"name":"a"}]}}`, fault: wire.ErrMalformed},
		"a bad resource name":          {report: `{"status":{"allocatable":{"a b":"1"}}}`, fault: wire.ErrMalformed},
		"a huge exponent":              {report: `{"status":{"capacity":{"cpu":"1e999999999"}}}`, fault: wire.ErrMalformed},
		"a tiny exponent":              {report: `{"status":{"capacity":{"cpu":1e-999999999}}}`, fault: wire.ErrMalformed},
		"a negative quantity":          {report: `{"status":{"capacity":{"cpu":"-1"}}}`, fault: wire.ErrMalformed},
		"a repeated key":               {report: `{"status":{},"status":{}}`, fault: wire.ErrMalformed},
	} {
		t.Run(name, func(t *testing.T) {
			var got clusterv1.ManagedClusterStatus
			report, err := handlers.DecodeObject[clusterv1.ManagedCluster]([]byte(test.report))
			if err == nil {
				got, err = handlers.UpdateClusterStatus(fromJSON[clusterv1.ManagedCluster](t, held...).Status, report.Status, hubTime)
			}
			if !errors.Is(err, test.fault) {
				t.Fatalf("got %v, want %v", err, test.fault)
			} else if err == nil {
				requireSame(t, got, fromJSON[clusterv1.ManagedCluster](t, held[0], held[1], test.change).Status)
			}
		})
	}
}
