package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterclient "open-cluster-management.io/api/client/cluster/clientset/versioned/typed/cluster/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func (m member) agentArgs(kubeconfig string, flags ...string) []string {
	return append([]string{"agent", "--cluster-name", m.name, "--kubeconfig", kubeconfig, "--broker", m.f.broker.URL, "--source-id", m.f.source}, flags...)
}

func TestBridgeAgentReportsItsClusterAndSendsOnlyChanges(t *testing.T) {
	f := newFleet(t)
	site := f.otherSource() // its hub stands for the edge's own API server
	site.useOwnHub(testbed.HubOptions{})
	claims := clusterclient.NewForConfigOrDie(site.hub.Config).ClusterClaims()
	_, err := claims.Create(f.ctx, &clusterv1alpha1.ClusterClaim{ObjectMeta: metav1.ObjectMeta{Name: "region"}, Spec: clusterv1alpha1.ClusterClaimSpec{Value: "north"}}, metav1.CreateOptions{})
	must(t, err)
	if site.hub.Real { // the embedded server has no nodes
		for name, cordoned := range map[string]bool{"a": false, "b": false, "c": true} {
			_, err := site.hub.Kube.CoreV1().Nodes().Create(f.ctx, &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{Unschedulable: cordoned},
				Status: corev1.NodeStatus{
					Capacity:    corev1.ResourceList{"cpu": resource.MustParse("4")},
					Allocatable: corev1.ResourceList{"cpu": resource.MustParse("3500m")},
				},
			}, metav1.CreateOptions{})
			must(t, err)
		}
	}
	m := f.addMember(hourLease)
	const addOnNamespace = "open-cluster-management-agent-addon"
	must(t, site.hub.EnsureNamespace(f.ctx, addOnNamespace))
	for name, age := range map[string]time.Duration{"fresh": 0, "stale": 301 * time.Second, "customized": time.Hour} {
		_, err := member{site, addOnNamespace}.leases().Create(f.ctx, &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: coordinationv1.LeaseSpec{RenewTime: new(metav1.NewMicroTime(time.Now().Add(-age)))},
		}, metav1.CreateOptions{})
		must(t, err)
		m.createAddOn(name, nil)
	}
	m.createAddOn("missing", nil)
	customized := m.patchAddOn("customized", `{"status":{"healthCheck":{"mode":"Customized"}}}`, "status")

	f.startBridge()
	tap := f.startTap()
	a := f.launch(m.agentArgs(site.hub.Kubeconfig, "--broker", "mqtt://"+tap.Addr().String(), "--annotation", siteAnnotation+"=oslo"))
	m.awaitOnline()
	version, err := site.hub.Kube.Discovery().ServerVersion()
	must(t, err)
	m.await("it has the edge's facts", func(c *clusterv1.ManagedCluster) error {
		capacity, allocatable := c.Status.Capacity["cpu"], c.Status.Allocatable["cpu"]
		return expect(c.Status.Version.Kubernetes == version.GitVersion && len(c.Status.ClusterClaims) == 1 && c.Annotations[siteAnnotation] == "oslo" &&
			(!site.hub.Real || capacity.Value() == 12 && allocatable.Value() == 7), "it is %+v", c)
	})
	m.awaitAddOnHealth("fresh", "True")
	m.awaitAddOnHealth("stale", "False")
	m.awaitAddOnHealth("missing", "Unknown")
	if now := m.patchAddOn("customized", "{}"); now.ResourceVersion != customized.ResourceVersion {
		t.Errorf("an add-on that judges its own health became %+v", now)
	}

	// Seeing the claim go takes another round of checks, which must send nothing else.
	converged := time.Now()
	must(t, claims.Delete(f.ctx, "region", metav1.DeleteOptions{}))
	m.await("the claim is gone", func(c *clusterv1.ManagedCluster) error { return expect(len(c.Status.ClusterClaims) == 0, "it is not") })
	changed := time.Now()
	consistently(t, 11*time.Second, "an unchanged cluster sends nothing", func() error {
		sent := append(tap.messages(fromEdge, since(changed)), tap.messages(fromEdge, since(converged), func(m message) bool { return m.Kind == wire.AddOns })...)
		return expect(len(sent) == 0, "it sent %v", sent)
	})
	if usage, err := a.Usage(); err == nil {
		t.Logf("ocm-bridge agent has %.1f MB of anonymous RSS", float64(usage.AnonRSS)/1e6)
	}

	site.hub.Kill()
	m.awaitCondition(clusterAvailable, "False")
	if c := m.get(); c.Status.Version.Kubernetes != version.GitVersion {
		t.Errorf("the outage erased facts: %+v", c.Status)
	}
	must(t, m.has(clusterConnected, "True"))
	must(t, site.hub.Restart(f.ctx))
	m.awaitOnline()
}

func TestBridgeAgentStartsWithoutABrokerAndItsDeathShows(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	m, link := f.newMember(), f.proxy(f.broker.Addr)
	link.Cut()
	a := f.launch(m.agentArgs(f.hub.Kubeconfig, "--broker", f.broker.URLVia(link.Addr)))
	a.awaitLog("waiting for the broker")
	_, unhealthy := testbed.Get(f.ctx, "http://"+a.addr+"/healthz")
	_, unready := testbed.Get(f.ctx, "http://"+a.addr+"/readyz")
	must(t, errors.Join(unhealthy, expect(unready != nil, "it is ready without a broker")))
	link.Restore()
	a.awaitReady()
	m.get()
	f.patchCluster(m.name, `{"spec":{"hubAcceptsClient":true,"leaseDurationSeconds":3600}}`)
	m.awaitOnline()

	killed := time.Now()
	a.Kill()
	m.awaitCondition(clusterConnected, "False")
	t.Logf("offline %s after the process was killed", time.Since(killed))
	must(t, m.has(clusterAvailable, "True"))
	a.restart()
	m.awaitOnline()
	must(t, a.Stop())
	m.awaitCondition(clusterConnected, "False")
}

func TestBridgeAgentNamesABadSetting(t *testing.T) {
	f := newFleet(t)
	for cause, flags := range map[string][]string{
		"--cluster-name":                    {"--cluster-name="},
		"not a valid name":                  {"--cluster-name=Edge/1"},
		"agent.open-cluster-management.io/": {"--annotation=site=oslo"},
		"https://HOST":                      {"--api-server-url=edge:6443"},
		"--kubeconfig":                      {"--kubeconfig=" + t.TempDir() + "/missing"},
	} {
		if out, code := f.command(f.newMember().agentArgs(f.hub.Kubeconfig, flags...)...); code == 0 || !strings.Contains(out, cause) {
			t.Errorf("%v exits with %d and says %q", flags, code, out)
		}
	}
}
