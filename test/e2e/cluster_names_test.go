package e2e

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func TestNoPathGivesAClusterTheNameOfAReservedNamespace(t *testing.T) {
	f := newFleet(t)
	profiles := f.source + "-inventory"
	b := f.startTemplateBridge("--profile-namespace", profiles)
	_, args := f.enrollArgs("unused")
	enroll := func(name string) []string { return append([]string{"enroll", name}, args[2:]...) }
	fixed := []string{"default", "kube-system", "open-cluster-management-hub", "ocm-bridge", "bridge-templates", "bridge-inventory"}
	for _, name := range fixed {
		f.fail(enroll(name), "cannot be named "+name)
	}
	for _, name := range append(fixed, profiles, f.templateNamespace()) {
		m := member{f, name}
		m.script().refused(wire.Clusters, wire.SpecCreate, "{}", wire.ErrForbidden, "cannot be named "+name)
		must(t, m.absent())
	}

	m := member{f, f.templateNamespace()}
	refusals := b.metric("events_total", "kind=cluster", "outcome=forbidden")
	f.newEdge(m.name).connect()
	b.awaitMetricAtLeast(refusals+1, "events_total", "kind=cluster", "outcome=forbidden")
	must(t, m.absent())

	// Only the bridge knows this namespace, and it tells the commands.
	f.createCluster(m.name, func(c *clusterv1.ManagedCluster) { c.Spec.HubAcceptsClient = false })
	m.awaitCondition(objects.ConditionNameAllowed, "False")
	f.fail([]string{"accept", m.name}, "a namespace of the bridge")
	f.fail(enroll(m.name), "a namespace of the bridge")
	f.awaitStatus(nil, "cannot be named "+m.name)
	must(t, expect(!m.get().Spec.HubAcceptsClient, "it was accepted"))
}

func TestANewClusterTakesAnExistingNamespaceOnlyIfThatIsItsOwn(t *testing.T) {
	needsPrograms(t, "kube-apiserver")
	f := newFleet(t)
	taken, used := f.newMember(), f.newMember()
	for _, m := range []member{taken, used} {
		must(t, f.hub.EnsureNamespace(f.ctx, m.name))
	}
	used.createWork()
	f.startBridge("--max-pending-clusters=1")
	_, args := f.enrollArgs(taken.name)
	f.fail(args, "the hub has a namespace of that name", "kubectl label namespace "+taken.name)
	taken.script().refused(wire.Clusters, wire.SpecCreate, "{}", wire.ErrForbidden, "the hub has a namespace of that name")
	must(t, taken.absent())

	used.startLibrary() // it gets the seat that the refused one gave up
	used.get()
	f.operate("accept", used.name)

	label := []byte(`{"metadata":{"labels":{"` + clusterv1.ClusterNameLabelKey + `":"` + taken.name + `"}}}`)
	_, err := f.hub.Kube.CoreV1().Namespaces().Patch(f.ctx, taken.name, types.MergePatchType, label, metav1.PatchOptions{})
	must(t, err)
	requireText(t, f.operate(args...), "is accepted")
}
