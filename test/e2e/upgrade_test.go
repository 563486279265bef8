package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	certutil "k8s.io/client-go/util/cert"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/yaml"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

func TestWhatTheFirstReleaseStoredIsCarriedOn(t *testing.T) {
	f := newFleet(t)
	f.useOwnHub(testbed.HubOptions{})
	f.useReleasedNames()
	var objects []unstructured.Unstructured
	readJSON(t, filepath.Join(releasedData, "hub.json"), &objects)
	must(t, f.hub.Restore(f.ctx, objects))
	if !f.hub.Real { // the embedded hub has no namespaces
		objects = slices.DeleteFunc(objects, func(o unstructured.Unstructured) bool { return o.GetKind() == kube.Namespaces.Kind })
	}

	carryOnWorks(f, objects)
	carryOnPKI(f)
	for _, before := range objects {
		if before.GetDeletionTimestamp() != nil {
			continue
		}
		resource, _ := meta.UnsafeGuessKindToResource(before.GroupVersionKind())
		now, err := f.hub.dynamic.Resource(resource).Namespace(before.GetNamespace()).Get(f.ctx, before.GetName(), metav1.GetOptions{})
		must(t, err)
		if now.GetUID() != before.GetUID() || now.GetDeletionTimestamp() != nil {
			t.Errorf("%s %s was made again, or is being deleted", before.GetKind(), before.GetName())
		}
	}
}

// releasedEdge returns a running edge that holds the specs which the release sent it.
func (f *fleet) releasedEdge() *edge {
	var specs map[string]recordedSpec
	readJSON(f.t, filepath.Join(releasedData, "edge.json"), &specs)
	e := f.newEdge(releasedCluster)
	e.connect()
	for name, spec := range specs {
		f.publish(&paho.Publish{Topic: spec.Topic, Payload: []byte(spec.Payload), Properties: &paho.PublishProperties{ContentType: spec.ContentType, User: spec.UserProperties}})
		e.await("the edge runs "+name, named(name), reports(workv1.WorkAvailable))
	}
	e.await("the job has completed", named("job"), reports(workv1.WorkComplete))
	return e
}

func reports(condition string) match {
	return func(m message) bool { return meta.IsStatusConditionTrue(m.status.Conditions, condition) }
}

func carryOnWorks(f *fleet, objects []unstructured.Unstructured) {
	t, e := f.t, f.releasedEdge()
	works := map[string]*work{}
	for _, object := range objects {
		if object.GetKind() == kube.Works.Kind {
			works[object.GetName()] = &work{edge: e, name: object.GetName(), uid: object.GetUID()}
		}
	}
	m := member{f, e.name}
	lease := m.awaitLease()

	upgraded := time.Now()
	bridge := f.startTemplateBridge("--audit-interval", "2s")
	m.startLibrary()
	works["leaving"].awaitGone()
	bridge.awaitMetric(4, "works", "state=delivered")
	e.awaitCount(2, "audits have passed", isStatusRequest, since(time.Now()))
	e.requireNo("spec after the upgrade", isSpec, since(upgraded))
	e.requireRemoved("leaving")
	eventually(t, "the lease is renewed", func() error {
		return expect(!m.awaitLease().Spec.RenewTime.Equal(lease.Spec.RenewTime), "it is not")
	})
	m.awaitOnline()
	m.awaitProfile("it is healthy", profileHealthy(metav1.ConditionTrue))

	// An agent that restarts needs every spec again, and must not run the job again.
	e.removeByHand("job")
	works["job"].awaitCondition(workv1.WorkAvailable, metav1.ConditionFalse)
	restarted := time.Now()
	e.connect()
	e.await("the agent has the job again", named("job"), reports(workv1.WorkApplied), since(restarted))

	// Edits go on from the stored versions.
	works["web"].set("after").awaitApplied()
	for _, name := range []string{"banner", "site"} {
		used := &template{customAt[workv1alpha1.ManifestWorkReplicaSet](f, kube.Templates, f.templateNamespace(), name), f.templateNamespace(), e.name}
		used.set("after")
		f.refIn(e.name, name).awaitRevision(used)
		e.awaitWorkload(name, "after")
	}
	must(t, expect(e.workload("job") == nil, "the completed job ran again"))
	e.requireRemoved("job", "leaving")
}

func carryOnPKI(f *fleet) {
	t, released, dir := f.t, filepath.Join(releasedData, "pki"), f.t.TempDir()
	must(t, fs.WalkDir(os.DirFS(released), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		return pki.WriteFile(filepath.Join(dir, path), readFile(t, released, path))
	}))
	ca := redateCA(t, dir)
	requireIssued := func(identity string) *x509.Certificate {
		t.Helper()
		pair, err := tls.X509KeyPair(readFile(t, dir, identity, "tls.crt"), readFile(t, dir, identity, "tls.key"))
		must(t, err)
		must(t, pair.Leaf.CheckSignatureFrom(ca))
		now := time.Now()
		must(t, expect(now.After(pair.Leaf.NotBefore) && now.Before(pair.Leaf.NotAfter), "the certificate of %s is not valid now", identity))
		return pair.Leaf
	}

	edgeDir := filepath.Join("clusters", releasedCluster)
	for _, run := range []func(){
		func() { f.succeed("certs", "--pki", dir) },
		func() { requireText(t, f.operate("enroll", releasedCluster, "--pki", dir), "is accepted") },
	} {
		run()
		for _, key := range []string{"ca.key", "broker/tls.key", "bridge/tls.key", filepath.Join(edgeDir, "tls.key")} {
			must(t, expect(bytes.Equal(readFile(t, dir, key), readFile(t, released, key)), "%s was replaced", key))
		}
		must(t, requireIssued("broker").VerifyHostname("mqtt.example.com"))
		requireIssued("bridge")
		requireIssued("issuer")
		requireIssued(edgeDir)
		requireSameEdge(t, filepath.Join(released, edgeDir), filepath.Join(dir, edgeDir))
	}
	f.operate("enroll", "shop2", "--pki", dir, "--source-id", f.source, "--broker", "mqtts://mqtt.example.com", "--image", "bridge:2")
	requireIssued("clusters/shop2")
}

// redateCA signs the CA's certificate again with only its dates changed, so that it never expires. It returns the recorded one.
func redateCA(t *testing.T, dir string) *x509.Certificate {
	pair, err := tls.X509KeyPair(readFile(t, dir, "ca.crt"), readFile(t, dir, "ca.key"))
	must(t, err)
	current := *pair.Leaf
	current.NotBefore, current.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(10, 0, 0)
	der, err := x509.CreateCertificate(rand.Reader, &current, &current, current.PublicKey, pair.PrivateKey)
	must(t, err)
	pem, err := certutil.EncodeCertificates(&x509.Certificate{Raw: der})
	must(t, err)
	must(t, pki.WriteFile(filepath.Join(dir, "ca.crt"), pem))
	return pair.Leaf
}

// requireSameEdge checks that an enrolled edge keeps its settings, and what its work agent knows its works by. Both may gain more.
func requireSameEdge(t *testing.T, releasedDir, dir string) {
	t.Helper()
	var before, after map[string]any
	readJSON(t, filepath.Join(releasedDir, "settings.json"), &before)
	readJSON(t, filepath.Join(dir, "settings.json"), &after)
	for name, value := range before {
		if !reflect.DeepEqual(after[name], value) {
			t.Errorf("the setting %s went from %v to %v", name, value, after[name])
		}
	}
	oldSecret, oldAgent := edgeManifest(t, releasedDir)
	secret, agent := edgeManifest(t, dir)
	for _, name := range []string{"tls.key", "client-id", "mqtt.yaml"} {
		if len(secret[name]) == 0 || !bytes.Equal(secret[name], oldSecret[name]) {
			t.Errorf("%s in the edge's Secret has changed", name)
		}
	}
	if !bytes.Equal(secret["tls.crt"], readFile(t, dir, "tls.crt")) {
		t.Error("the edge's Secret lacks the renewed certificate")
	}
	if agent.Image != oldAgent.Image || slices.ContainsFunc(oldAgent.Args, func(arg string) bool { return !slices.Contains(agent.Args, arg) }) {
		t.Errorf("the work agent went from %s %v to %s %v", oldAgent.Image, oldAgent.Args, agent.Image, agent.Args)
	}
}

func edgeManifest(t *testing.T, dir string) (secret map[string][]byte, workAgent corev1.Container) {
	t.Helper()
	return manifestIn(t, filepath.Join(dir, "edge.yaml"))
}

func manifestIn(t *testing.T, path string) (secret map[string][]byte, workAgent corev1.Container) {
	t.Helper()
	for document := range strings.SplitSeq(string(readFile(t, path)), "\n---\n") {
		var object metav1.PartialObjectMetadata
		switch must(t, yaml.Unmarshal([]byte(document), &object)); object.Kind + "/" + object.Name {
		case "Secret/broker":
			var whole corev1.Secret
			must(t, yaml.Unmarshal([]byte(document), &whole))
			secret = whole.Data
		case "Deployment/work-agent":
			var whole appsv1.Deployment
			must(t, yaml.Unmarshal([]byte(document), &whole))
			workAgent = whole.Spec.Template.Spec.Containers[0]
		}
	}
	must(t, expect(workAgent.Image != "", "%s has no work agent", path))
	return secret, workAgent
}

func readFile(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return data
}

func readJSON(t *testing.T, path string, into any) {
	t.Helper()
	must(t, json.Unmarshal(readFile(t, path), into))
}
