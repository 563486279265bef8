package e2e

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

var recordRelease = flag.String("upgrade.record", "", "record the upgrade test's data with this `binary` of a released bridge; run no other test")

// The names in the recorded data.
const (
	releasedData    = "testdata/ba34e81"
	releasedSource  = "released"
	releasedCluster = "shop1"
)

// A recordedSpec is the last spec event of one work, as the edge received it.
type recordedSpec struct {
	Topic, ContentType string
	UserProperties     paho.UserProperties
	Payload            string
}

// useReleasedNames gives the fleet the source id of the recorded data.
func (f *fleet) useReleasedNames() {
	all := wire.WorkTopics(releasedSource)
	f.source, f.topics = releasedSource, wire.Topics{SourceEvents: all.SourceEvents, AgentEvents: all.AgentEvents}
}

func TestRecordWhatAReleaseStores(t *testing.T) {
	if *recordRelease == "" {
		t.Skip("needs -upgrade.record")
	}
	bridgeBinary = *recordRelease
	f := newSerialFleet(t)
	f.useReleasedNames()
	dir := filepath.Join(releasedData, "pki")
	must(t, os.Mkdir(releasedData, 0o755)) // it never replaces a recording

	// Certificates that have expired from the start give the test the same input in every year.
	f.succeed("certs", "--pki", dir, "--lifetime", "1s", "--host", "mqtt.example.com")
	f.operate("enroll", releasedCluster, "--pki", dir, "--lifetime", "1s", "--source-id", f.source,
		"--broker", "mqtts://mqtt.example.com", "--image", "registry.example.com/ocm-bridge:1", "--work-role", "edit")
	bridge := f.startTemplateBridge()
	f.launch([]string{"agent", "--cluster-name", releasedCluster, "--source-id", f.source, "--broker", f.broker.URL, "--kubeconfig", f.hub.Kubeconfig})
	m := member{f, releasedCluster}
	m.awaitOnline()
	m.awaitLease()
	m.awaitProfile("it is healthy", profileHealthy(metav1.ConditionTrue))
	f.patchCluster(m.name, `{"metadata":{"labels":{"env":"prod"}}}`)
	e := f.newEdge(m.name)
	e.connect()

	e.createWork("web", "1", func(w *workv1.ManifestWork) {
		w.Labels, w.Annotations = map[string]string{"app": "web"}, map[string]string{"example.com/owner": "<shop & co>"}
	}).awaitApplied().set("2").awaitApplied()
	job := e.createWork("job", "1", completesAtOnce).awaitApplied()
	job.awaitCondition(workv1.WorkComplete, metav1.ConditionTrue)
	leaving := e.createWork("leaving", "1").awaitApplied()

	banner := e.createTemplate("banner", "1")
	banner.selectClusters("env=prod")
	f.refIn(e.name, "banner").awaitRevision(banner)
	// A template that was made again leaves an offset in the binding.
	site := e.createTemplate("site", "0")
	pinned := e.createRef("site", site)
	pinned.awaitRevision(site)
	site.forceDelete()
	pinned.awaitRefusal(v1alpha1.ReasonTemplateNotFound)
	site = e.createTemplate("site", "1")
	pinned.awaitRevision(site)
	site.awaitProtected()

	e.drop(isDelete)
	leaving.delete()
	e.await("the delete is lost", isDelete)
	bridge.Kill()
	must(t, expect(meta.IsStatusConditionTrue(leaving.get().Status.Conditions, workv1.WorkApplied), "the deleted work has lost its status"))

	var objects []unstructured.Unstructured
	for _, resource := range []kube.Resource{kube.Namespaces, kube.Clusters, kube.Leases, kube.Profiles, kube.Works, kube.Templates, kube.References} {
		list, err := f.hub.dynamic.Resource(resource.GroupVersionResource).List(f.ctx, metav1.ListOptions{})
		must(t, err)
		for _, object := range list.Items {
			if object.GetName() == e.name || object.GetNamespace() == e.name ||
				object.GetName() == f.templateNamespace() || object.GetNamespace() == f.templateNamespace() {
				objects = append(objects, object)
			}
		}
	}
	specs := map[string]recordedSpec{}
	for _, spec := range e.messages(isSpec) {
		p := spec.packet
		specs[spec.meta.Name] = recordedSpec{p.Topic, p.Properties.ContentType, p.Properties.User, string(p.Payload)}
	}
	for name, content := range map[string]any{"hub.json": objects, "edge.json": specs} {
		data, err := json.MarshalIndent(content, "", " ")
		must(t, err)
		must(t, os.WriteFile(filepath.Join(releasedData, name), append(data, '\n'), 0o600))
	}
}
