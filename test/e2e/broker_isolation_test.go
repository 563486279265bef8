package e2e

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// topicsOf returns all that a cluster may read, and all that it may write.
func (in *installation) topicsOf(cluster string) (down, up []string) {
	works, registrations := wire.WorkTopics(in.source), wire.RegistrationTopics(in.source)
	return []string{works.SourceEvents.For(cluster), registrations.SourceEvents.For(cluster)},
		[]string{works.AgentEvents.For(cluster), works.AgentBroadcast.For(cluster), registrations.AgentEvents.For(cluster)}
}

func TestMosquittoHoldsEachEdgeToItsOwnTopics(t *testing.T) {
	in := install(t)
	one, other := in.enroll(), in.enroll()
	down, up := in.topicsOf(one)
	otherDown, otherUp := in.topicsOf(other)
	bridge := in.connectAs(in.credentials(filepath.Join(in.pki, "bridge")), rand.Text())
	neighbour := in.connectAs(in.credentials(in.clusterDir(other)), rand.Text())
	posing := in.credentials(in.clusterDir(one))
	posing.Username = pki.BridgeName
	edge := in.connectAs(posing, pki.BridgeName)

	for _, topic := range slices.Concat(otherDown, otherUp, down, []string{string(wire.WorkTopics(in.source).SourceBroadcast), "anything"}) {
		if err := edge.send(topic); err == nil || !strings.Contains(err.Error(), "not authorized") {
			t.Errorf("an edge's publish on %s got the error %v", topic, err)
		}
	}
	for _, step := range []struct {
		from   *tlsClient
		topics []string
	}{{neighbour, otherUp}, {bridge, otherDown}, {edge, up}, {bridge, down}} {
		for _, topic := range step.topics {
			must(t, step.from.send(topic))
		}
	}
	for client, want := range map[*tlsClient][]string{edge: down, neighbour: otherDown, bridge: slices.Concat(otherUp, up)} {
		if got := client.receivedUpTo(want[len(want)-1]); !slices.Equal(got, want) {
			t.Errorf("a client received %v, want %v", got, want)
		}
	}
}

func TestMosquittoAdmitsOnlyClientCertificatesOfItsCA(t *testing.T) {
	in := install(t)
	foreign := t.TempDir()
	in.succeed("certs", "--pki", foreign, "--host", "127.0.0.1")
	ours := in.credentials(filepath.Join(in.pki, "bridge"))
	for name, config := range map[string]broker.Config{
		"no certificate":           {Username: pki.BridgeName},
		"another CA's bridge":      in.credentials(filepath.Join(foreign, "bridge")),
		"the broker's certificate": in.credentials(filepath.Join(in.pki, "broker")),
	} {
		config.CA = ours.CA
		if _, err := in.tryConnect(config, rand.Text()); err == nil {
			t.Errorf("the broker admitted %s", name)
		}
	}
	in.connectAs(ours, rand.Text())
}

// Mosquitto gives a client id to whoever asks last, so all that guards a connection is that its id is secret.
func TestNoClientIDFollowsFromPublicNames(t *testing.T) {
	in := install(t)
	bridge := in.bridge.startBridge()
	bridge.awaitMetric(6, "broker_connected")
	one, other := in.enroll(), in.enroll()
	text, err := os.ReadFile(filepath.Join(in.clusterDir(one), "edge.yaml"))
	must(t, err)
	var secret corev1.Secret
	must(t, yaml.Unmarshal([]byte(strings.Split(string(text), "\n---\n")[1]), &secret))
	id := string(secret.Data["client-id"])
	workAgent := in.connectAs(in.credentials(in.clusterDir(one)), id)

	for _, guess := range []string{one, one + "-work", one + "-work-agent", pki.BridgeName, "bridge-" + in.source + "-works_in"} {
		in.connectAs(in.credentials(in.clusterDir(other)), guess)
	}
	_, up := in.topicsOf(one)
	must(t, workAgent.send(up[0]))
	if log := in.brokerProcess.Log(); strings.Contains(log, "already connected") || strings.Contains(bridge.Log(), "was lost") {
		t.Fatalf("a connection was taken over:\n%s", log)
	}

	in.connectAs(in.credentials(in.clusterDir(one)), id)
	eventually(t, "the real id does take over, so the guesses were a test", func() error {
		return expect(workAgent.send(up[0]) != nil, "it is still connected")
	})
}

func TestARevokedEdgeLosesItsTopicsWithoutARestart(t *testing.T) {
	in := install(t)
	revoked, other := in.enroll(), in.enroll()
	down, up := in.topicsOf(revoked)
	otherDown, _ := in.topicsOf(other)
	bridge := in.connectAs(in.credentials(filepath.Join(in.pki, "bridge")), rand.Text())
	edge := in.connectAs(in.credentials(in.clusterDir(revoked)), rand.Text())
	neighbour := in.connectAs(in.credentials(in.clusterDir(other)), rand.Text())
	must(t, edge.send(up[0]))

	in.helm("--set", "mosquitto.revoked={"+revoked+"}")
	in.mosquitto.syncVolumes()
	eventually(t, "the edge may not publish", func() error { return expect(edge.send(up[0]) != nil, "it may") })
	must(t, bridge.send(down[0]))
	must(t, bridge.send(otherDown[0]))
	neighbour.receivedUpTo(otherDown[0])
	_ = edge.send(up[0]) // its refusal comes after anything sent to it before
	if got := edge.received(); len(got) > 0 {
		t.Errorf("a revoked edge received %v", got)
	}
}
