package report

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
)

func TestAnAddOnsHealthIsItsLeaseOnTheEdge(t *testing.T) {
	for document, want := range map[string]string{
		`{}`:                                "open-cluster-management-agent-addon",
		`{"spec":{"installNamespace":"a"}}`: "a",
		`{"spec":{"installNamespace":"a"},"status":{"namespace":"b"}}`:                               "b",
		`{"status":{"healthCheck":{"mode":"Customized"}}}`:                                           "",
		`{"metadata":{"annotations":{"addon.open-cluster-management.io/hosting-cluster-name":"x"}}}`: "",
	} {
		addOn, err := objects.Decode[objects.AddOn]([]byte(document))
		if err != nil {
			t.Fatal(err)
		}
		if got := addOnLeaseNamespace(addOn); got != want {
			t.Errorf("the lease of %s is in %q, want %q", document, got, want)
		}
	}
	now := time.Now()
	aged := func(age time.Duration) *coordinationv1.Lease { return objects.NewLease("edge1", now.Add(-age)) }
	for lease, want := range map[*coordinationv1.Lease]metav1.ConditionStatus{
		nil: "Unknown", {}: "False", aged(299 * time.Second): "True", aged(300 * time.Second): "False",
	} {
		if got := addOnHealth(lease, now).Status; got != want {
			t.Errorf("%v gives %s, want %s", lease, got, want)
		}
	}
}
