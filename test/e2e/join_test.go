package e2e

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/agent"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const siteAnnotation = objects.AgentAnnotationPrefix + "site"

func TestAClusterJoinsIsAcceptedAndReports(t *testing.T) {
	f := newFleet(t)
	m := f.newMember()
	at := func(site string) func(*agent.Config) {
		return func(config *agent.Config) {
			config.Annotations = map[string]string{siteAnnotation: site}
			config.ClientConfigs = []clusterv1.ClientConfig{{URL: "https://" + site + ".example:6443"}}
		}
	}
	isAt := func(site string) func(*clusterv1.ManagedCluster) error {
		return func(c *clusterv1.ManagedCluster) error {
			configs := c.Spec.ManagedClusterClientConfigs
			return expect(c.Annotations[siteAnnotation] == site && len(configs) == 1 && strings.Contains(configs[0].URL, site), "it is %+v", c)
		}
	}
	l := m.startLibrary(at("oslo")) // before the bridge, so its first request is lost
	b := f.startBridge()

	pending := m.await("the cluster is pending", isAt("oslo"))
	if pending.Spec.HubAcceptsClient || pending.Labels[v1alpha1.SourceLabel] != f.source || len(pending.Status.Conditions) > 0 {
		t.Fatalf("the pending cluster is %+v", pending)
	}
	b.awaitMetric(1, "clusters", "state=pending")
	m.accept(true)
	m.awaitOnline()
	b.awaitMetric(1, "clusters", "state=connected")
	b.awaitMetric(0, "clusters", "state=pending")
	if lease := m.awaitLease(); lease.Labels[clusterv1.ClusterNameLabelKey] != m.name { // on a real hub, that took a namespace
		t.Errorf("the lease is %+v", lease)
	}

	status := clusterv1.ManagedClusterStatus{
		Version:       clusterv1.ManagedClusterVersion{Kubernetes: "v1.34.3"},
		Capacity:      clusterv1.ResourceList{"cpu": resource.MustParse("8"), "nvidia.com/gpu": resource.MustParse("1")},
		ClusterClaims: []clusterv1.ManagedClusterClaim{{Name: "region", Value: "north"}},
	}
	reported := func(c *clusterv1.ManagedCluster) error {
		c.Status.Conditions = nil
		return expect(equality.Semantic.DeepEqual(c.Status, status), "it is %+v", c.Status)
	}
	must(t, l.SetStatus(status))
	m.await("the status is stored", reported)
	delete(status.Capacity, "nvidia.com/gpu")
	must(t, l.SetStatus(status))
	m.await("the resource is removed", reported)

	f.patchCluster(m.name, `{"metadata":{"labels":{"tier":"gold"}}}`)
	eventually(t, "the edge sees the hub's change", func() error { return expect(l.Cluster().Labels["tier"] == "gold", "it does not") })

	l.stop()
	m.startLibrary(at("bergen"))
	moved := m.await("a restarted agent updates the cluster", isAt("bergen"))
	must(t, errors.Join(reported(moved), expect(moved.Labels["tier"] == "gold", "the hub's label is gone")))
}

func TestAStockWorkAgentMakesAPendingClusterThatIsNeverMarked(t *testing.T) {
	f := newFleet(t)
	b := f.startBridge()
	m := f.newMember()
	edge := f.newEdge(m.name)
	edge.needsStockAgent("it also joins and sends heartbeats")
	edge.connect()
	if c := m.get(); c.Spec.HubAcceptsClient || c.Labels[v1alpha1.SourceLabel] != f.source {
		t.Fatalf("the cluster is %+v", c)
	}
	f.patchCluster(m.name, `{"spec":{"hubAcceptsClient":true,"leaseDurationSeconds":1}}`)
	b.awaitMetric(1, "clusters", "state=unmonitored")

	// This one goes silent later, so its turn shows that the grace period has passed for both.
	witness := f.addMember(1)
	l := witness.startLibrary()
	witness.awaitOnline()
	l.stop()
	witness.awaitCondition(clusterAvailable, "Unknown")
	if conditions := m.get().Status.Conditions; len(conditions) > 0 {
		t.Errorf("a cluster that never had heartbeats has %+v", conditions)
	}
}

func TestPendingClustersAreCapped(t *testing.T) {
	f := newFleet(t)
	b := f.startBridge("--max-pending-clusters=3")
	var refusals atomic.Int32
	var members []member
	for range 8 {
		members = append(members, f.newMember())
		members[len(members)-1].startLibrary(func(config *agent.Config) {
			config.OnRefusal = func(err error) {
				if errors.Is(err, wire.ErrTooManyPending) && strings.Contains(err.Error(), "--max-pending-clusters") {
					refusals.Add(1)
				}
			}
		})
	}
	existing := func(want int) (found []member) {
		eventually(t, fmt.Sprint(want, " clusters exist"), func() error {
			found = nil
			for _, m := range members {
				if m.absent() != nil {
					found = append(found, m)
				}
			}
			return expect(len(found) == want, "%d do", len(found))
		})
		return found
	}
	eventually(t, "the rest are told why", func() error { return expect(refusals.Load() >= 5, "%d are", refusals.Load()) })
	existing(3)[0].accept(true)
	existing(4)
	b.awaitMetric(3, "clusters", "state=pending")
}

func TestAJoinRequestCannotChooseWhatTheHubOwns(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	s := f.newMember().script()
	for cause, payload := range hubOwnedEdits {
		s.refused(wire.Clusters, wire.SpecCreate, payload, wire.ErrForbidden, cause)
	}
	s.refused(wire.Clusters, wire.SpecCreate, `{"metadata":{"name":"someone-else"}}`, wire.ErrWrongCluster, "someone-else")
	must(t, s.absent())
	for _, name := range []string{"kube-system", "bridge-inventory"} {
		member{f, name}.script().refused(wire.Clusters, wire.SpecCreate, "{}", wire.ErrForbidden, "namespace")
	}

	s.send(wire.Clusters, wire.SpecCreate, conditionPatch(clusterv1.ManagedClusterConditionHubAccepted, "True"))
	s.next(wire.Clusters, wire.SpecCreate, s.name)
	accepting := hubOwnedEdits["hubAcceptsClient"]
	s.refused(wire.Clusters, wire.SpecCreate, accepting, wire.ErrForbidden, "hubAcceptsClient")
	s.refused(wire.Clusters, wire.SpecUpdate, accepting, wire.ErrNotServed, "not accepted")
	s.refused(wire.Clusters, wire.StatusUpdate, conditionPatch(clusterAvailable, "True"), wire.ErrNotServed, "not accepted")
	s.refused(wire.Leases, wire.SpecUpdate, "{}", wire.ErrNotServed, "not accepted")
	s.refused(wire.AddOns, wire.SpecResyncRequest, "{}", wire.ErrNotServed, "not accepted")
	if c := s.get(); c.Spec.HubAcceptsClient || len(c.Status.Conditions) > 0 {
		t.Errorf("the pending cluster is %+v", c)
	}
}

// hubOwnedEdits are payloads that an edge may not send, by what their refusal names.
var hubOwnedEdits = map[string]string{
	"hubAcceptsClient":     `{"spec":{"hubAcceptsClient":true}}`,
	"clusterset":           `{"metadata":{"labels":{"cluster.open-cluster-management.io/clusterset":"production"}}}`,
	v1alpha1.SourceLabel:   `{"metadata":{"labels":{"` + v1alpha1.SourceLabel + `":"other"}}}`,
	"taints":               `{"spec":{"taints":[{"key":"k","effect":"NoSelect"}]}}`,
	"leaseDurationSeconds": `{"spec":{"leaseDurationSeconds":99999}}`,
	"example.com/owner":    `{"metadata":{"annotations":{"example.com/owner":"me"}}}`,
	"finalizers":           `{"metadata":{"finalizers":["example.com/hold"]}}`,
	"ownerReferences":      `{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Namespace","name":"gone","uid":"1"}]}}`,
}

func TestAnAcceptedEdgeCannotChangeWhatTheHubOwnsOrStoreBadValues(t *testing.T) {
	f := newFleet(t)
	s := f.addMember(60).script()
	_, err := f.hub.clusters.Patch(f.ctx, s.name, types.MergePatchType,
		[]byte(conditionPatch(clusterv1.ManagedClusterConditionHubAccepted, "True")), metav1.PatchOptions{}, "status")
	must(t, err)
	b := f.startBridge()
	before := s.get()

	for cause, payload := range hubOwnedEdits {
		if cause != "hubAcceptsClient" {
			s.refused(wire.Clusters, wire.SpecUpdate, payload, wire.ErrForbidden, cause)
		}
	}
	s.refused(wire.Clusters, wire.SpecDelete, "{}", wire.ErrForbidden, "only the hub")
	s.refused(wire.Clusters, wire.SpecUpdate, `{"spec":{"managedClusterClientConfigs":[{"url":"file:///x"}]}}`, wire.ErrMalformed, "https")
	for _, kind := range []string{clusterv1.ManagedClusterConditionHubAccepted, clusterv1.ManagedClusterConditionClockSynced, clusterConnected} {
		s.refused(wire.Clusters, wire.StatusUpdate, conditionPatch(kind, "False"), wire.ErrForbidden, kind)
	}
	for cause, payload := range map[string]string{
		"quantity":           `{"status":{"capacity":{"cpu":"1e-999999999"}}}`,
		"lots":               `{"status":{"allocatable":{"cpu":"lots"}}}`,
		"Maybe":              conditionPatch(clusterAvailable, "Maybe"),
		"unique":             `{"status":{"clusterClaims":[{"name":"a","value":"1"},{"name":"a","value":"2"}]}}`,
		"Kubernetes version": `{"status":{"version":{"kubernetes":"v1\u001b[2J"}}}`,
		"conditions":         `{"status":{"conditions":"none"}}`,
	} {
		s.refused(wire.Clusters, wire.StatusUpdate, payload, wire.ErrMalformed, cause)
	}
	s.refused(wire.Clusters, wire.StatusUpdate, `{"metadata":{"uid":"predecessor"}}`, wire.ErrOutdated, "created again")
	s.refused(wire.Clusters, wire.StatusUpdate, `{"pad":"`+strings.Repeat("x", wire.MaxObjectBytes)+`"}`, wire.ErrOversize, "limit")
	if after := s.get(); after.ResourceVersion != before.ResourceVersion {
		t.Errorf("refused requests changed the cluster to %+v", after)
	}
	b.awaitMetricAtLeast(11, "events_total", "kind=cluster", "outcome=forbidden")

	// OCM's agents send the whole object, with the hub's fields as they are.
	before.Annotations = map[string]string{siteAnnotation: "oslo"}
	before.Status.Version.Kubernetes = "v1.34.3"
	s.send(wire.Clusters, wire.SpecUpdate, before)
	s.send(wire.Clusters, wire.StatusUpdate, before)
	s.await("the edge's own fields are stored", func(c *clusterv1.ManagedCluster) error {
		return expect(c.Annotations[siteAnnotation] == "oslo" && c.Status.Version.Kubernetes == "v1.34.3", "it is %+v", c)
	})
	must(t, s.has(clusterv1.ManagedClusterConditionHubAccepted, "True"))
}

func TestAnEdgeCannotTakeOverOrReadAClusterThatIsNotOurs(t *testing.T) {
	f := newFleet(t)
	unlabelled, neighbour, own := f.newMember(), f.otherSource().addMember(60), f.addMember(60)
	f.createCluster(unlabelled.name, func(c *clusterv1.ManagedCluster) { c.Labels = nil })
	f.startBridge()
	for _, victim := range []member{unlabelled, neighbour} {
		before, addOn := victim.get(), victim.createAddOn("logs", nil)
		s := member{f, victim.name}.script()
		for _, action := range []wire.Action{wire.SpecCreate, wire.SpecUpdate, wire.StatusUpdate, wire.SpecResyncRequest} {
			s.refused(wire.Clusters, action, "{}", wire.ErrForbidden, "not labelled")
		}
		s.refused(wire.Leases, wire.SpecUpdate, "{}", wire.ErrForbidden, "not labelled")
		s.refused(wire.AddOns, wire.SpecResyncRequest, "{}", wire.ErrForbidden, "not labelled")
		s.refused(wire.AddOns, wire.StatusUpdate, addOn, wire.ErrForbidden, "not labelled")

		// Nor can it name the victim in an event on its own topic.
		fromOwn := own.script()
		fromOwn.refused(wire.Clusters, wire.StatusUpdate, before, wire.ErrWrongCluster, victim.name)
		fromOwn.refused(wire.AddOns, wire.StatusUpdate, addOn, wire.ErrWrongCluster, victim.name)

		s.mu.Lock()
		if len(s.received) > 0 || victim.get().ResourceVersion != before.ResourceVersion {
			t.Errorf("the edge got %+v, and the cluster is %+v", s.received, victim.get())
		}
		s.mu.Unlock()
	}
}

func TestTheHubPublishesAClusterAndAnswersItsResync(t *testing.T) {
	f := newFleet(t)
	s := f.addMember(60).script()
	f.startBridge()
	s.send(wire.Clusters, wire.SpecResyncRequest, "{}")
	held := s.next(wire.Clusters, wire.SpecResyncResponse, `"kind":"ManagedCluster"`)
	s.next(wire.Clusters, wire.SpecResyncDone, held.ResourceID)

	s.send(wire.Clusters, wire.SpecResyncRequest, wire.Holdings{held.ResourceID: held.ResourceVersion}.SpecResync())
	s.next(wire.Clusters, wire.SpecResyncDone, held.ResourceVersion)
	if again := s.take(wire.Clusters, wire.SpecResyncResponse, ""); again != nil {
		t.Errorf("an unchanged cluster was sent again: %s", again.Payload)
	}

	f.patchCluster(s.name, `{"metadata":{"labels":{"tier":"gold"}}}`)
	s.next(wire.Clusters, wire.SpecUpdate, "gold")
	must(t, f.hub.clusters.Delete(f.ctx, s.name, metav1.DeleteOptions{}))
	if deletion := s.next(wire.Clusters, wire.SpecDelete, held.ResourceID); deletion.DeletedAt.IsZero() {
		t.Error("the deletion has no timestamp")
	}
}

func TestADeletedClusterStaysDeletedUntilItsAgentReconnects(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	m, link := f.addMember(1), f.proxy(f.broker.Addr)
	l := m.startLibrary(viaAddr(link.Addr))
	m.awaitOnline()
	must(t, f.hub.clusters.Delete(f.ctx, m.name, metav1.DeleteOptions{}))
	eventually(t, "the edge learns of it", func() error { return expect(l.Cluster() == nil, "it has not") })
	consistently(t, 5*time.Second, "the cluster stays deleted", m.absent)
	link.Cut()
	link.Restore()
	if m.get().Spec.HubAcceptsClient {
		t.Error("the cluster came back accepted")
	}
}

func TestUnacceptingStopsTrafficAndDeletesNothing(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	m := f.addMember(60)
	m.createAddOn("logs", nil)
	l, s := m.startLibrary(), m.script()
	l.patchAddOn("logs", conditionPatch("Available", "True"))
	m.awaitAddOnHealth("logs", "True")
	m.awaitOnline()
	lease, profile := m.awaitLease(), m.awaitProfile("it is synced", profileHealthy("True"))

	m.accept(false)
	m.awaitCondition(clusterConnected, "False")
	eventually(t, "the edge knows", func() error { return expect(!l.Accepted(), "it does not") })
	m.createAddOn("secret", nil)
	_, err := l.addOns().Patch(f.ctx, "logs", types.MergePatchType, []byte(conditionPatch("Available", "False")), metav1.PatchOptions{}, "status")
	must(t, err)
	s.refused(wire.Leases, wire.SpecUpdate, "{}", wire.ErrNotServed, "")
	consistently(t, time.Second, "no add-on is sent", func() error { return expect(s.take(wire.AddOns, wire.SpecCreate, "secret") == nil, "one is") })
	m.awaitAddOnHealth("logs", "True")
	if m.awaitLease().UID != lease.UID || m.awaitProfile("it is kept", profileHealthy("True")).UID != profile.UID {
		t.Error("the lease or the profile was replaced")
	}

	m.accept(true)
	m.awaitOnline()
	m.awaitAddOnHealth("logs", "False")
	l.patchAddOn("secret", conditionPatch("Available", "True"))
}

func TestKindsThatTheHubLacksAreSkippedWithOneLineEach(t *testing.T) {
	f := newFleet(t)
	f.useOwnHub(testbed.HubOptions{Without: []string{"clusterprofiles", "managedclusteraddons"}})
	b := f.startBridge()
	m := f.addMember(60)
	l := m.startLibrary()
	m.awaitOnline()
	if list, err := l.addOns().List(f.ctx, metav1.ListOptions{}); err != nil || len(list.Items) > 0 {
		t.Errorf("listing add-ons gives %v, %v", list, err)
	}
	for _, kind := range []string{"clusterprofiles", "managedclusteraddons"} {
		if count := strings.Count(b.Log(), kind); count != 1 {
			t.Errorf("%s is in the log %d times", kind, count)
		}
	}
}

func TestAnEdgeThatTheHubHasLostJoinsAgain(t *testing.T) {
	f := newFleet(t)
	b := f.startBridge()
	m := f.addMember(1)
	m.startLibrary()
	m.awaitOnline()
	b.Kill()
	must(t, f.hub.clusters.Delete(f.ctx, m.name, metav1.DeleteOptions{}))
	b.restart()
	if m.get().Spec.HubAcceptsClient {
		t.Error("the cluster came back accepted")
	}
	m.accept(true)
	m.awaitOnline()
}
