package addon_test

import (
	"encoding/json"
	"errors"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/addon"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/internal/fixture"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const addOnJSON = `{"metadata":{"name":"logs","namespace":"edge1","uid":"u","resourceVersion":"7"},"spec":{"installNamespace":"here"},
	"status":{"addOnConfiguration":{"crName":"old"},"kubeClientDriver":"token","registrations":[{"signerName":"kubernetes.io/kube-apiserver-client"}],
		"configReferences":[{"resource":"r","name":"n","lastObservedGeneration":1}]}}`

func TestAnAddOnUpdateChangesOnlyTheStatusInEitherVersion(t *testing.T) {
	healthy := fixture.Status(fixture.Condition("Available", "True", fixture.SecondsAgo(5)))
	for name, test := range map[string]struct {
		edit, change string
		fault        error
	}{
		"nothing":           {edit: "{}", change: "{}"},
		"a condition":       {edit: healthy, change: healthy},
		"without its time":  {edit: fixture.Status(`{"type":"A","status":"True","reason":"Why"}`), change: fixture.Status(fixture.Condition("A", "True", fixture.Now))},
		"another field":     {edit: `{"status":{"namespace":"there"}}`, change: `{"status":{"namespace":"there"}}`},
		"spec and labels":   {edit: `{"metadata":{"labels":{"a":"b"}},"spec":{"configs":[{"resource":"r","name":"n"}]}}`, change: "{}"},
		"an older version":  {edit: `{"metadata":{"resourceVersion":"6"}}`, fault: wire.ErrOutdated},
		"no version":        {edit: `{"metadata":{"resourceVersion":null}}`, fault: wire.ErrOutdated},
		"a predecessor":     {edit: `{"metadata":{"uid":"before"}}`, fault: wire.ErrOutdated},
		"another cluster's": {edit: `{"metadata":{"namespace":"edge2"}}`, fault: wire.ErrWrongCluster},
		"an unknown name":   {edit: `{"metadata":{"name":"other"}}`, fault: wire.ErrNotFound},
		"a type twice":      {edit: fixture.Status(fixture.Condition("A", "True", fixture.Now), fixture.Condition("A", "False", fixture.Now)), fault: wire.ErrMalformed},
		"before year one":   {edit: fixture.Status(`{"type":"A","status":"True","reason":"R","lastTransitionTime":"0000-01-01T00:00:00+01:00"}`), fault: wire.ErrMalformed},
		"the wrong shape":   {edit: `{"status":{"healthCheck":[]}}`, fault: wire.ErrMalformed},
	} {
		for _, kind := range []wire.Kind{wire.AddOns, wire.AddOnsV1beta1} {
			t.Run(name+" "+string(kind), func(t *testing.T) {
				held := fixture.FromJSON[objects.AddOn](t, addOnJSON)
				sent, err := objects.AddOnAs(kind, held)
				if err != nil {
					t.Fatal(err)
				}
				document, _ := json.Marshal(sent)
				payload, _ := objects.ApplyMergePatch(json.RawMessage(document), []byte(test.edit))
				r := fixture.Request(t, string(payload))
				r.Event.Kind = kind
				got, err := addon.HandleStatus(r, func(namespace, name string) *objects.AddOn {
					if namespace != held.Namespace || name != held.Name {
						return nil
					}
					return held
				})
				if !errors.Is(err, test.fault) {
					t.Fatalf("got %v, want %v", err, test.fault)
				} else if err == nil {
					fixture.RequireSame(t, got, fixture.FromJSON[objects.AddOn](t, addOnJSON, test.change))
				}
				fixture.RequireSame(t, held, fixture.FromJSON[objects.AddOn](t, addOnJSON))
			})
		}
	}
}

func TestAnAddOnTurnsUnknownOnceWithItsCluster(t *testing.T) {
	for _, test := range []struct {
		cluster, addOn string
		changes        bool
	}{{"Unknown", "True", true}, {"Unknown", "False", true}, {"Unknown", "Unknown", false}, {"False", "True", false}, {"True", "True", false}} {
		cluster := fixture.FromJSON[clusterv1.ManagedCluster](t, fixture.Status(fixture.Condition("ManagedClusterConditionAvailable", test.cluster, fixture.Now)))
		got := addon.HandleClusterUnknown(fixture.FromJSON[objects.AddOn](t, fixture.Status(fixture.Condition("Available", test.addOn, fixture.Now))), cluster, fixture.Now)
		if (got != nil) != test.changes || got != nil && got.Status.Conditions[0].Status != metav1.ConditionUnknown {
			t.Errorf("%+v gives %+v", test, got)
		}
	}
}
