package e2e

import (
	"crypto/rand"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func TestATokensFileAndANameMakeAWorkingEdge(t *testing.T) {
	in := install(t)
	bridge := in.bridge.startBridge()
	id, path := in.createToken("--label", "env=prod", "--uses", "5")
	cluster, err := testbed.StartHub(in.ctx, testbed.HubOptions{Real: true, Without: []string{"appliedmanifestworks", "clusterclaims"}})
	must(t, err)
	t.Cleanup(cluster.Stop)
	m := in.newMember()
	e := &enrolledEdge{edge: &edge{f: in.fleet, name: m.name}, in: in, cluster: cluster}
	must(t, cluster.EnsureNamespace(in.ctx, e.name))
	runProgram(t, "", "kubectl", "--kubeconfig", cluster.Kubeconfig, "apply", "--server-side", "-f", path)
	runProgram(t, "", "kubectl", "--kubeconfig", cluster.Kubeconfig, "-n", edgeNamespace, "create", "configmap", "cluster", "--from-literal", "name="+m.name)
	p := in.newPod(cluster, edgeNamespace, "work-agent", in.brokerAddr)
	in.succeed(p.args(p.spec.InitContainers[0])...)
	agent := in.launch(p.args(p.spec.Containers[0]), p.env(p.spec.Containers[0])...)

	agent.awaitLog("the hub has not accepted cluster " + m.name)
	pending := m.get()
	must(t, expect(pending.Labels["env"] == "prod" && pending.Labels[identity.TokenLabel] == id, "its labels are %v", pending.Labels))
	must(t, expect(leafOf(in.storedCredentials(cluster, edgeNamespace)) == nil, "it has a certificate before it is accepted"))
	in.fail([]string{"enroll", m.name, "--pki", in.pki, "--source-id", in.source}, "has asked to join as "+m.name+" with a token")

	in.operate("accept", m.name)
	agent.awaitReady()
	m.awaitLease()
	e.deliver("web")
	requireText(t, in.operate("token", "list"), id+" "+in.source+" in 6d23h 1/5 false env=prod")
	requireNoRightMissing(t, bridge, agent)

	files, _ := manifestIn(t, path)
	onHub := runProgram(t, "", "kubectl", "--kubeconfig", in.hub.Kubeconfig, "get", "jointoken/"+id, "edgeidentity/"+m.name, "managedcluster/"+m.name, "-o", "json")
	must(t, expect(!strings.Contains(onHub, "BEGIN") && !strings.Contains(onHub, strings.Split(string(files[pki.KeyFile]), "\n")[1]), "the hub has a key:\n%s", onHub))
}

func TestWhatATokenMayNotDoIsRefusedWithItsCause(t *testing.T) {
	in := install(t)
	bridge := in.bridge.startBridge()
	_, expired := in.createToken("--lifetime", "1ms")
	revokedID, revoked := in.createToken()
	in.operate("token", "revoke", revokedID)
	in.fail([]string{"token", "revoke", revokedID}, "there is no token")
	_, once := in.createToken("--uses", "1", "--accept")
	_, open := in.createToken("--accept", "--work-role", "view")
	refuses := func(name, token, cause string) {
		t.Helper()
		b := in.newBox(name, token).switchOn()
		b.awaitLog(cause)
		b.Kill()
		must(t, expect(leafOf(b.stored()) == nil, "%s got a certificate", name))
	}

	// Two race for the one use.
	racing := []*box{in.newBox(in.clusterName(), once).switchOn(), in.newBox(in.clusterName(), once).switchOn()}
	var loser int
	eventually(t, "one is refused", func() error {
		loser = slices.IndexFunc(racing, func(b *box) bool { return strings.Contains(b.Log(), "has had its 1 uses") })
		return expect(loser >= 0, "neither is")
	})
	joined := racing[1-loser]
	joined.awaitCertificate(time.Now())
	joined.awaitOnline()
	racing[loser].Kill()
	joined.Kill()
	must(t, racing[loser].absent())

	byHand := in.clusterName()
	in.createCluster(byHand, func(c *clusterv1.ManagedCluster) { c.Spec.HubAcceptsClient = false })
	refuses(byHand, open, "a token takes over none")
	refuses(joined.name, open, "a token takes over none")
	refuses(in.clusterName(), expired, "the token expired at")
	refuses(in.clusterName(), revoked, "does not know this token")
	refuses(in.namespace, open, "a namespace of the bridge")

	// Neither deleting its cluster nor a restart gives the use back, or frees the name.
	must(t, in.hub.clusters.Delete(in.ctx, joined.name, metav1.DeleteOptions{}))
	eventually(t, "the cluster is gone", joined.absent)
	bridge.restart()
	refuses(in.clusterName(), once, "has had its 1 uses")
	refuses(joined.name, open, "may still have a certificate")
	in.fail([]string{"enroll", joined.name, "--pki", in.pki, "--source-id", in.source}, "may still have a certificate")
	in.operate("revoke", joined.name, "--yes")
	leaf := in.newBox(joined.name, open).switchOn().awaitCertificate(time.Now())
	must(t, expect(leaf.Subject.CommonName == joined.name+":1", "the name's next box is %s", leaf.Subject))

	// A replacement gets no more rights than the token gave.
	in.operate("replace", joined.name, "--pki", in.pki, "--yes")
	requireText(t, readText(t, filepath.Join(in.clusterDir(joined.name), "settings.json")), `"workRole": "view"`, `"box": 2`)
}

func TestBeforeItHasACertificateAnEdgeCanOnlyAskForOne(t *testing.T) {
	in := install(t)
	bridge := in.bridge.startBridge()
	enrolled := in.enroll()
	_, path := in.createToken("--accept")
	files, _ := manifestIn(t, path)
	joins, id := wire.JoinTopics(in.source), strings.ToLower(rand.Text())
	stranger := in.connectAs(connectionOf(files), id)
	// A client id that is a cluster's name gives nothing of that cluster.
	poser := in.connectAs(connectionOf(files), enrolled)

	down, up := in.topicsOf(enrolled)
	ownDown, ownUp := in.topicsOf("system:join")
	for _, topic := range slices.Concat(down, up, ownDown, ownUp, []string{joins.AgentEvents.For("another"), joins.SourceEvents.For("another"), joins.SourceEvents.For(id)}) {
		for _, client := range []*tlsClient{stranger, poser} {
			if err := client.send(topic); err == nil || !strings.Contains(err.Error(), "not authorized") {
				t.Errorf("a publish on %s got the error %v", topic, err)
			}
		}
	}

	// It floods with the same token while another edge joins and gets a work.
	joining := in.newBox(in.clusterName(), path).applyWorks()
	junk, err := (&wire.Event{Kind: wire.Certificates, Action: wire.SpecCreate, Source: id, Payload: []byte("{}")}).Encode(joins.AgentEvents.For(id))
	must(t, err)
	eventually(t, "the other edge has joined", func() error {
		for range 50 {
			_, err := stranger.Publish(in.ctx, &paho.Publish{Topic: junk.Topic, Properties: junk.Properties, Payload: junk.Payload, QoS: 1})
			must(t, err)
		}
		return joining.online()
	})
	joining.awaitLease()
	joining.createWork("web").awaitApplied()
	bridge.awaitMetricAtLeast(10, "events_total", "outcome=rate_limited")
	own := joins.SourceEvents.For(id)
	if got := slices.Compact(stranger.receivedUpTo(own)); len(got) != 1 || len(poser.received()) > 0 {
		t.Errorf("they received %v and %v", got, poser.received())
	}
}

func TestAReplacedOrRevokedBoxIsLockedOutAtTheBroker(t *testing.T) {
	in := install(t)
	// In its pod the script is not root, and cannot write to what is read-only.
	in.restartBroker(`[ "$(id -u)" != 0 ] || exec setpriv --bounding-set -dac_override sh "$0"`)
	old, neighbour := in.enrollBox(), in.enroll()
	in.awaitBroker(old.files)
	in.fail([]string{"replace", old.name, "--pki", in.pki}, "nothing was changed")
	bridge := in.bridge.startBridge()
	old.applyWorks().awaitCertificate(time.Now())
	web := old.createWork("web").awaitApplied()
	old.Kill()
	stolen := []*tlsClient{in.connectAs(connectionOf(old.stored()), rand.Text()), in.connectAs(in.credentials(old.files), rand.Text())}
	bystander := in.connectAs(in.credentials(in.clusterDir(neighbour)), rand.Text())

	requireText(t, in.operate("replace", old.name, "--pki", in.pki, "--yes"), "is accepted", "within two minutes")
	successor := in.newBox(old.name, filepath.Join(in.clusterDir(old.name), "edge.yaml")).applyWorks()
	successor.awaitLog("could not send to the hub") // it is there before the broker has the list
	in.mosquitto.syncVolumes()
	seen := map[*tlsClient]int{}
	for _, client := range stolen {
		client.awaitRevoked(old.name)
		seen[client] = len(client.received())
	}
	successor.awaitCertificate(time.Now())
	web.set("2").awaitApplied()
	in.connectAs(connectionOf(successor.stored()), rand.Text()).requireConfined(old.name)
	bystander.requireConfined(neighbour)
	for client, count := range seen {
		client.awaitRevoked(old.name) // its refusal comes after anything sent to it before
		must(t, expect(len(client.received()) == count, "the old box still receives %v", client.received()[count:]))
	}
	old.switchOn().awaitLog("or been revoked")
	old.Kill()

	current := in.connectAs(connectionOf(successor.stored()), rand.Text())
	in.operate("revoke", old.name, "--yes")
	in.operate("revoke", neighbour, "--yes")
	// Neither an upgrade of the chart nor a hub that has lost a record lets anybody back in.
	in.helm()
	runProgram(t, "", "kubectl", "--kubeconfig", in.hub.Kubeconfig, "delete", "edgeidentity", neighbour)
	eventually(t, "the record is back", func() error { return expect(in.record(neighbour).Box() == 1, "it is not") })
	in.mosquitto.syncVolumes()
	current.awaitRevoked(old.name)
	bystander.awaitRevoked(neighbour)
	successor.restart()
	successor.awaitLog("this edge has been revoked")
	in.awaitStatus([]string{old.name}, "False", "its edge has been revoked")
	in.fail([]string{"enroll", neighbour, "--pki", in.pki}, "has been revoked")
	must(t, expect(web.get().DeletionTimestamp == nil, "a work was deleted"))

	// The same box can be its own successor, but not with the key that was revoked.
	revokedKey := string(successor.stored()[pki.KeyFile])
	successor.Kill()
	in.operate("replace", old.name, "--pki", in.pki, "--yes")
	in.operate("accept", old.name)
	in.mosquitto.syncVolumes()
	successor.files = in.newBox(old.name, filepath.Join(in.clusterDir(old.name), "edge.yaml")).files
	successor.applyWorks()
	eventually(t, "it has a certificate as the fourth box", func() error {
		leaf := leafOf(successor.stored())
		return expect(leaf != nil && leaf.Subject.CommonName == old.name+":3", "it has not")
	})
	must(t, expect(string(successor.stored()[pki.KeyFile]) != revokedKey, "it has its old key"))

	bridge.Kill()
	in.fail([]string{"revoke", neighbour, "--yes", "--timeout", "1s"}, "no bridge has told the broker yet")
}
