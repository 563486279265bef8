package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/simedge"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// directEdge is a simulated edge with its own broker settings. It has no tap, which reads only plaintext.
func (f *fleet) directEdge(config broker.Config) *edge {
	f.t.Helper()
	e := &edge{f: f, name: f.clusterName()}
	f.createCluster(e.name)
	sim, err := simedge.Start(f.ctx, simedge.Options{Config: simedge.Config{Cluster: e.name, Timing: quickTiming()}, Broker: config, Topics: f.topics})
	must(f.t, err)
	e.workAgent = &simulatedAgent{edge: e, sim: sim}
	return e
}

func TestWorksCrossEveryKindOfConnection(t *testing.T) {
	t.Parallel()
	const password = "correct horse"
	passwords := map[string]string{"bridge": password, "edge": "other"}
	ca, err := testbed.NewCA(t.TempDir())
	must(t, err)
	client, err := ca.Issue("client")
	must(t, err)
	trust := []string{"--ca-file", ca.CertFile}
	certificate := append([]string{"--cert-file", client.CertFile, "--key-file", client.KeyFile}, trust...)

	for name, test := range map[string]struct {
		broker       testbed.BrokerOptions
		scheme       string
		flags, env   []string
		passwordFile bool
	}{
		"mqtts with a client certificate": {broker: testbed.BrokerOptions{CA: ca, RequireClientCert: true}, scheme: "mqtts", flags: certificate},
		"a CA alone turns TLS on":         {broker: testbed.BrokerOptions{CA: ca, Passwords: passwords}, scheme: "mqtt", flags: trust, passwordFile: true},
		"ws with a password in the env":   {broker: testbed.BrokerOptions{WebSocket: true, Passwords: passwords}, scheme: "ws", env: []string{"BRIDGE_MQTT_PASSWORD=" + password}},
		"wss with a client certificate":   {broker: testbed.BrokerOptions{WebSocket: true, CA: ca, RequireClientCert: true}, scheme: "wss", flags: certificate},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.useOwnBroker(test.broker)
			_, address, _ := strings.Cut(f.broker.URL, "://")
			args := append(f.runArgs("--broker", test.scheme+"://"+address, "--log-level=debug"), test.flags...)
			edgeConfig := broker.Config{URL: f.broker.URL}
			if test.broker.Passwords != nil {
				args = append(args, "--username", "bridge")
				edgeConfig.Username, edgeConfig.Password.Data = "edge", []byte(passwords["edge"])
			}
			if test.passwordFile {
				args = append(args, "--password-file", f.file("password", password+"\r\n"))
			}
			if test.broker.CA != nil {
				edgeConfig.CA.File, edgeConfig.Cert.File, edgeConfig.Key.File = client.CAFile, client.CertFile, client.KeyFile
			}
			bridge := f.launch(args, test.env...)
			bridge.awaitReady()

			const secret = "text-of-a-manifest"
			f.directEdge(edgeConfig).createWork("web", secret).awaitApplied().delete().awaitGone()
			must(t, bridge.Stop())
			for _, private := range []string{secret, password, "PRIVATE KEY", f.hub.Config.BearerToken} {
				if strings.Contains(bridge.Log(), private) {
					t.Errorf("the debug log holds %q", private)
				}
			}
		})
	}
}

func TestConfigFileSetsTheBrokerTheSourceAndTheTopics(t *testing.T) {
	f := newFleet(t)
	f.topics = wire.Topics{
		SourceEvents:   wire.Topic("sources/" + f.source + "/consumers/+/sourceevents"),
		AgentEvents:    wire.Topic("sources/" + f.source + "/consumers/+/agentevents"),
		AgentBroadcast: "consumers/+/agentbroadcast",
	}
	config := fmt.Sprintf("\ufeff# saved on Windows\nbrokerHost: %s\nkeepAlive: 20\ntopics:\n  sourceEvents: %s\n  agentEvents: %s\n  agentBroadcast: %s\n",
		f.broker.Addr, f.topics.SourceEvents, f.topics.AgentEvents, f.topics.AgentBroadcast)
	f.launch([]string{"run", "--kubeconfig", f.hub.Kubeconfig, "--mqtt-config", f.file("mqtt.yaml", strings.ReplaceAll(config, "\n", "\r\n"))}).awaitReady()
	edge := f.addEdge()
	web := edge.createWork("web", "v1").awaitApplied()

	// The next audit is minutes away, so only the request on the broadcast topic can bring this back.
	edge.kill()
	edge.removeByHand("web")
	edge.connect()
	web.awaitApplied()
}

func TestWrongPasswordIsExplainedAndNotLogged(t *testing.T) {
	f := newFleet(t)
	f.useOwnBroker(testbed.BrokerOptions{Passwords: map[string]string{"bridge": "right"}})
	bridge := f.launch(f.runArgs("--username=bridge", "--log-level=debug"), "BRIDGE_MQTT_PASSWORD=mistyped")
	bridge.awaitLog("check the credentials")
	if bridge.probe("/readyz") == nil || strings.Contains(bridge.Log(), "mistyped") {
		t.Errorf("the bridge is ready, or logged the password")
	}
}

func TestWaitsForAHubAndABrokerThatAreDown(t *testing.T) {
	f := newFleet(t)
	f.useOwnHub(testbed.HubOptions{})
	f.useOwnBroker(testbed.BrokerOptions{})
	f.hub.Kill()
	f.broker.Kill()

	bridge := f.launch(f.runArgs())
	unready := func(log string) {
		t.Helper()
		bridge.awaitLog(log)
		eventually(t, "it is not ready", func() error { return expect(bridge.probe("/readyz") != nil, "it is") })
		must(t, bridge.probe("/healthz"))
	}
	unready("waiting for the hub")
	must(t, f.hub.Restart(f.ctx))
	unready("waiting for the broker")
	must(t, f.broker.Restart(f.ctx))
	bridge.awaitReady()
	edge := f.addEdge()
	web := edge.createWork("web", "v1").awaitApplied()

	// A change made while the broker is down arrives later.
	f.broker.Kill()
	bridge.awaitMetric(0, "broker_connected")
	unready("waiting for the broker")
	web.set("v2")
	must(t, f.broker.Restart(f.ctx))
	web.awaitApplied()

	// So does a status that comes while the hub is down.
	resume := edge.drop(isSpec)
	web.set("v3")
	edge.await("the spec is lost", isSpec, wasDropped)
	f.hub.Kill()
	resume()
	edge.awaitWorkload("web", "v3")
	must(t, f.hub.Restart(f.ctx))
	web.awaitApplied().delete().awaitGone()
	edge.requireRemoved("web")
}
