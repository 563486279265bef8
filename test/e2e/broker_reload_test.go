package e2e

import (
	"crypto/rand"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
)

func (in *installation) mountedFile(name string) string {
	return filepath.Join(in.mosquitto.root, "mosquitto", name)
}

// editMounted replaces one of the broker's files, as a kubelet would.
func (in *installation) editMounted(name string, edit func(string) string) {
	in.t.Helper()
	text, err := os.ReadFile(in.mountedFile(name))
	must(in.t, err)
	must(in.t, pki.WriteFile(in.mountedFile(name), []byte(edit(string(text)))))
}

func appending(lines string) func(string) string {
	return func(text string) string { return text + "\n" + lines + "\n" }
}

// restartBroker runs the broker's script again, after a line of shell.
func (in *installation) restartBroker(prelude string) {
	in.t.Helper()
	must(in.t, in.brokerProcess.Stop())
	in.brokerProcess = in.mosquitto.start("sh", "-c", prelude+`; exec sh "$0"`, in.mountedFile("config/run.sh"))
}

func (in *installation) awaitBrokerLog(text string) {
	in.t.Helper()
	eventually(in.t, "the broker logs "+text, func() error {
		return expect(strings.Contains(in.brokerProcess.Log(), text), "it does not")
	})
}

// requireConfined requires that an edge's connection is still open, and good for its own topics only.
func (c *tlsClient) requireConfined(cluster string) {
	t := c.in.t
	t.Helper()
	_, own := c.in.topicsOf(cluster)
	foreign, _ := c.in.topicsOf("another")
	must(t, c.send(own[0]))
	if err := c.send(foreign[0]); err == nil || !strings.Contains(err.Error(), "not authorized") {
		t.Fatalf("a publish on another cluster's topic got the error %v", err)
	}
}

func TestMosquittoNeverServesOnFilesThatItCannotUse(t *testing.T) {
	for name, test := range map[string]struct {
		spoil func(*installation)
		cause string
	}{
		"a typo in the ACL": {func(in *installation) { in.editMounted("config/acl", appending("topic denied #")) }, `"denied"`},
		"no ACL":            {func(in *installation) { must(in.t, os.Remove(in.mountedFile("config/acl"))) }, "config/acl: No such file"},
		"no acl_file": {func(in *installation) {
			in.editMounted("config/mosquitto.conf", strings.NewReplacer("acl_file", "#acl_file").Replace)
		}, "must have one acl_file"},
		"a broken key": {func(in *installation) { in.editMounted("certs/tls.key", func(string) string { return "" }) }, "Unable to load server key"},
	} {
		t.Run(name, func(t *testing.T) {
			in := install(t)
			cluster := in.enroll()
			edge := in.connectAs(in.credentials(in.clusterDir(cluster)), rand.Text())
			test.spoil(in)
			in.awaitBrokerLog("keeps its previous ACL")
			requireText(t, in.brokerProcess.Log(), test.cause)
			edge.requireConfined(cluster)
			in.connectAs(in.credentials(in.clusterDir(cluster)), rand.Text()).requireConfined(cluster)

			in.restartBroker("true")
			in.awaitBrokerLog("does not start")
			if in.brokerProcess.Wait() == nil {
				t.Error("the script reports success")
			}
		})
	}
}

func TestAnACLThatKeepsChangingNeverOpensTheBroker(t *testing.T) {
	in := install(t)
	cluster := in.enroll()
	edge := in.connectAs(in.credentials(in.clusterDir(cluster)), rand.Text())
	good, err := os.ReadFile(in.mountedFile("config/acl"))
	must(t, err)
	for end := time.Now().Add(3 * time.Second); time.Now().Before(end); {
		for _, lines := range []string{"# " + rand.Text(), "topic denied #"} {
			must(t, pki.WriteFile(in.mountedFile("config/acl"), []byte(string(good)+lines)))
			edge.requireConfined(cluster)
		}
	}

	// The next good one takes effect, even as Windows saves it.
	revoking := "\ufeff" + string(good) + "user " + cluster + "\ntopic deny #\n"
	must(t, pki.WriteFile(in.mountedFile("config/acl"), []byte(strings.ReplaceAll(revoking, "\n", "\r\n"))))
	edge.awaitRevoked(cluster)
}

func (c *tlsClient) awaitRevoked(cluster string) {
	c.in.t.Helper()
	_, own := c.in.topicsOf(cluster)
	eventually(c.in.t, "the edge may not publish", func() error {
		err := c.send(own[0])
		return expect(err != nil && strings.Contains(err.Error(), "not authorized"), "it got the error %v", err)
	})
}

func TestMosquittoRaisesItsFileLimitAndRevokesWhileItIsFull(t *testing.T) {
	in := install(t)
	in.restartBroker("ulimit -S -n 32; ulimit -H -n 128")
	revoked, other := in.enroll(), in.enroll()
	in.awaitBroker(in.clusterDir(other))
	in.awaitBrokerLog("allows only 64 connections")
	edge := in.connectAs(in.credentials(in.clusterDir(revoked)), rand.Text())
	var neighbour *tlsClient
	for range 40 {
		neighbour = in.connectAs(in.credentials(in.clusterDir(other)), rand.Text())
	}
	for range 128 { // connections that have not begun TLS hold a descriptor too
		conn, err := net.Dial("tcp", in.brokerAddr)
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
	}
	in.awaitBrokerLog("max_connections exceeded")

	in.editMounted("config/acl", appending("user "+revoked+"\ntopic deny #"))
	edge.awaitRevoked(revoked)
	neighbour.requireConfined(other)
}
