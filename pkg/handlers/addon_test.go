package handlers_test

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const addOnJSON = `{"metadata":{"name":"logs","namespace":"edge1","uid":"u","resourceVersion":"7"},"spec":{"installNamespace":"here"},
	"status":{"addOnConfiguration":{"crName":"old"},"kubeClientDriver":"token","registrations":[{"signerName":"kubernetes.io/kube-apiserver-client"}],
		"configReferences":[{"resource":"r","name":"n","lastObservedGeneration":1}]}}`

func TestAnAddOnUpdateChangesOnlyTheStatusInEitherVersion(t *testing.T) {
	healthy := statusJSON(conditionJSON("Available", "True", secondsAgo(5)))
	for name, test := range map[string]struct {
		edit, change string
		fault        error
	}{
		"nothing":          {edit: "{}", change: "{}"},
		"a condition":      {edit: healthy, change: healthy},
		"without its time": {edit: statusJSON(`{"type":"A","status":"True","reason":"Why"}`), change: statusJSON(conditionJSON("A", "True", hubTime))},
		"another field":    {edit: `{"status":{"namespace":"there"}}`, change: `{"status":{"namespace":"there"}}`},
		"spec and labels":  {edit: `{"metadata":{"labels":{"a":"b"}},"spec":{"configs":[{"resource":"r","name":"n"}]}}`, change: "{}"},
		"an older version": {edit: `{"metadata":{"resourceVersion":"6"}}`, fault: wire.ErrOutdated},
		"no version":       {edit: `{"metadata":{"resourceVersion":null}}`, fault: wire.ErrOutdated},
		"a predecessor":    {edit: `{"metadata":{"uid":"before"}}`, fault: wire.ErrOutdated},
		"a type twice":     {edit: statusJSON(conditionJSON("A", "True", hubTime), conditionJSON("A", "False", hubTime)), fault: wire.ErrMalformed},
		"before year one":  {edit: statusJSON(`{"type":"A","status":"True","reason":"R","lastTransitionTime":"0000-01-01T00:00:00+01:00"}`), fault: wire.ErrMalformed},
		"the wrong shape":  {edit: `{"status":{"healthCheck":[]}}`, fault: wire.ErrMalformed},
	} {
		for _, kind := range []wire.Kind{wire.AddOns, wire.AddOnsV1beta1} {
			t.Run(name+" "+string(kind), func(t *testing.T) {
				held := fromJSON[handlers.AddOn](t, addOnJSON)
				sent, err := handlers.AddOnAs(kind, held)
				if err != nil {
					t.Fatal(err)
				}
				document, _ := json.Marshal(sent)
				payload, _ := objects.ApplyMergePatch(json.RawMessage(document), []byte(test.edit))
				got, err := handlers.UpdateAddOnStatus(held, kind, payload, hubTime)
				if !errors.Is(err, test.fault) {
					t.Fatalf("got %v, want %v", err, test.fault)
				} else if err == nil {
					requireSame(t, got, fromJSON[handlers.AddOn](t, addOnJSON, test.change))
				}
				requireSame(t, held, fromJSON[handlers.AddOn](t, addOnJSON))
			})
		}
	}
}

func TestAnAddOnTurnsUnknownOnceWithItsCluster(t *testing.T) {
	for _, test := range []struct {
		cluster, addOn string
		changes        bool
	}{{"Unknown", "True", true}, {"Unknown", "False", true}, {"Unknown", "Unknown", false}, {"False", "True", false}, {"True", "True", false}} {
		cluster := fromJSON[clusterv1.ManagedCluster](t, statusJSON(conditionJSON("ManagedClusterConditionAvailable", test.cluster, hubTime)))
		got := handlers.AddOnOfUnknownCluster(fromJSON[handlers.AddOn](t, statusJSON(conditionJSON("Available", test.addOn, hubTime))), cluster, hubTime)
		if (got != nil) != test.changes || got != nil && got.Status.Conditions[0].Status != metav1.ConditionUnknown {
			t.Errorf("%+v gives %+v", test, got)
		}
	}
}

func TestAnAddOnsHealthIsItsLeaseOnTheEdge(t *testing.T) {
	for addOn, want := range map[string]string{
		`{}`:                                "open-cluster-management-agent-addon",
		`{"spec":{"installNamespace":"a"}}`: "a",
		`{"spec":{"installNamespace":"a"},"status":{"namespace":"b"}}`:                               "b",
		`{"status":{"healthCheck":{"mode":"Customized"}}}`:                                           "",
		`{"metadata":{"annotations":{"addon.open-cluster-management.io/hosting-cluster-name":"x"}}}`: "",
	} {
		requireSame(t, handlers.AddOnLeaseNamespace(fromJSON[handlers.AddOn](t, addOn)), want)
	}
	aged := func(age time.Duration) *coordinationv1.Lease {
		return leaseRenewedAt(&clusterv1.ManagedCluster{}, hubTime.Add(-age))
	}
	for lease, want := range map[*coordinationv1.Lease]metav1.ConditionStatus{
		nil: "Unknown", {}: "False", aged(299 * time.Second): "True", aged(300 * time.Second): "False",
	} {
		requireSame(t, handlers.AddOnHealth(lease, hubTime).Status, want)
	}
}
