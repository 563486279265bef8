package agent_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	addonclient "open-cluster-management.io/api/client/addon/clientset/versioned/typed/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/agent"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

func newAgent(t *testing.T) (a *agent.Agent, cluster string) {
	t.Helper()
	cluster = "c" + strings.ToLower(rand.Text())
	a, err := agent.New(agent.Config{Cluster: cluster, Broker: broker.Config{URL: brokerURL}})
	if err != nil {
		t.Fatal(err)
	}
	return a, cluster
}

// runAgent returns the client of an agent that has the named add-ons.
func runAgent(t *testing.T, names ...string) (client addonclient.AddonV1alpha1Interface, cluster string) {
	t.Helper()
	a, cluster := newAgent(t)
	serveOnHub(cluster, names...)
	go func() { check(a.Run(t.Context())) }()
	client = a.AddOns().AddonV1alpha1()
	waitUntil(func() bool {
		list, err := client.ManagedClusterAddOns(cluster).List(t.Context(), metav1.ListOptions{})
		return err == nil && len(list.Items) == len(names)
	})
	return client, cluster
}

func errorOf[T any](_ T, err error) error { return err }

func TestTheAddOnClientAnswersWithStatusErrors(t *testing.T) {
	client, cluster := runAgent(t, "logs")
	ctx, addOns := t.Context(), client.ManagedClusterAddOns(cluster)
	addOn := &objects.AddOn{ObjectMeta: metav1.ObjectMeta{Name: "logs"}}
	patch := func(name string, patchType types.PatchType, patch string, subresources ...string) error {
		return errorOf(addOns.Patch(ctx, name, patchType, []byte(patch), metav1.PatchOptions{}, subresources...))
	}
	for want, errs := range map[metav1.StatusReason][]error{
		metav1.StatusReasonMethodNotAllowed: {
			errorOf(addOns.Create(ctx, addOn, metav1.CreateOptions{})),
			errorOf(addOns.Update(ctx, addOn, metav1.UpdateOptions{})),
			errorOf(addOns.UpdateStatus(ctx, addOn, metav1.UpdateOptions{})),
			addOns.Delete(ctx, "logs", metav1.DeleteOptions{}),
			addOns.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
			patch("logs", types.MergePatchType, "{}"),
			errorOf(client.ClusterManagementAddOns().List(ctx, metav1.ListOptions{})),
		},
		metav1.StatusReasonNotFound: {
			errorOf(addOns.Get(ctx, "missing", metav1.GetOptions{})),
			errorOf(client.ManagedClusterAddOns("elsewhere").Get(ctx, "logs", metav1.GetOptions{})),
			patch("missing", types.MergePatchType, "{}", "status"),
		},
		metav1.StatusReasonBadRequest: {
			patch("logs", types.MergePatchType, "{", "status"),
			errorOf(addOns.List(ctx, metav1.ListOptions{LabelSelector: "a in"})),
			errorOf(addOns.List(ctx, metav1.ListOptions{FieldSelector: "spec.x=y"})),
		},
		metav1.StatusReasonConflict:             {patch("logs", types.MergePatchType, `{"metadata":{"resourceVersion":"1"}}`, "status")},
		metav1.StatusReasonInvalid:              {patch("logs", types.MergePatchType, `{"status":{"conditions":[{"type":"A"}]}}`, "status")},
		metav1.StatusReasonUnsupportedMediaType: {patch("logs", types.StrategicMergePatchType, "{}", "status")},
	} {
		for i, err := range errs {
			if apierrors.ReasonForError(err) != want {
				t.Errorf("request %d gives %v, want %s", i, err, want)
			}
		}
	}
}

func TestAddOnsAreUnavailableRatherThanEmptyBeforeTheHubAnswers(t *testing.T) {
	t.Parallel()
	a, cluster := newAgent(t)
	if _, err := a.AddOns().AddonV1alpha1().ManagedClusterAddOns(cluster).List(t.Context(), metav1.ListOptions{}); !apierrors.IsServiceUnavailable(err) {
		t.Errorf("got %v", err)
	}
}

func TestListAndWatchHonourSelectorsAndVersions(t *testing.T) {
	client, cluster := runAgent(t, "a", "b", "c")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	addOns := client.ManagedClusterAddOns(cluster)
	options := metav1.ListOptions{LabelSelector: "name in (a,b)", FieldSelector: "metadata.name!=a"}
	list, err := addOns.List(ctx, options)
	if err != nil || len(list.Items) != 1 || list.Items[0].Name != "b" {
		t.Fatalf("got %+v, %v", list, err)
	}

	// These come between the list and the watch.
	setNamespace := func(name, namespace string, dryRun ...string) {
		patch := fmt.Appendf(nil, `{"status":{"namespace":%q}}`, namespace)
		check(errorOf(addOns.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{DryRun: dryRun}, "status")))
	}
	setNamespace("a", "unwatched")
	setNamespace("b", "dry", metav1.DryRunAll)
	setNamespace("b", "edited")
	options.ResourceVersion = list.ResourceVersion
	watcher, err := addOns.Watch(ctx, options)
	check(err)
	defer watcher.Stop()
	check(errorOf(hubAddOns(cluster).Patch(ctx, "c", types.MergePatchType, []byte(`{"metadata":{"labels":{"name":"b"}}}`), metav1.PatchOptions{})))
	check(hubAddOns(cluster).Delete(ctx, "b", metav1.DeleteOptions{}))

	var got []string
	for event := range watcher.ResultChan() {
		addOn := event.Object.(*objects.AddOn)
		got = append(got, fmt.Sprint(event.Type, " ", addOn.Name, " ", addOn.Status.Namespace))
		if got = slices.Compact(slices.Sorted(slices.Values(got))); len(got) == 3 {
			break
		}
	}
	if want := []string{"ADDED c ", "DELETED b edited", "MODIFIED b edited"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}

	for i := range 300 {
		setNamespace("a", fmt.Sprint("n", i))
	}
	late, err := addOns.Watch(ctx, options)
	check(err)
	defer late.Stop()
	if event := <-late.ResultChan(); event.Type != watch.Error || !apierrors.IsResourceExpired(apierrors.FromObject(event.Object)) {
		t.Errorf("a watch from a forgotten version gives %+v", event)
	}
	waitUntil(func() bool {
		stored, err := hubAddOns(cluster).Get(ctx, "a", metav1.GetOptions{})
		return err == nil && stored.Status.Namespace == "n299"
	})
}

func TestSetStatusRefusesWhatTheHubWould(t *testing.T) {
	a, _ := newAgent(t)
	for cause, status := range map[string]clusterv1.ManagedClusterStatus{
		"BridgeConnected": {Conditions: []metav1.Condition{{Type: "BridgeConnected", Status: "True", Reason: "Mine"}}},
		"quantity":        {Capacity: clusterv1.ResourceList{"cpu": resource.MustParse("-1")}},
		"claim":           {ClusterClaims: []clusterv1.ManagedClusterClaim{{Name: "empty"}}},
	} {
		if err := a.SetStatus(status); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("a bad %s gives %v", cause, err)
		}
	}
}
