package e2e

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

func TestTheDoctorFindsMissingCRDsAndASmallPacketLimit(t *testing.T) {
	f := newFleet(t)
	requireText(t, f.operate("doctor", "--broker", f.broker.URL), "ok published on sources/hub/registrations/+/sourceevents", "got through")

	f.useOwnHub(testbed.HubOptions{Without: []string{"manifestworks", "clusterprofiles"}})
	f.useOwnBroker(testbed.BrokerOptions{MaxPacketSize: 128 << 10})
	f.fail([]string{"doctor", "--broker", f.broker.URL},
		"FAIL the hub lacks the CRD manifestworks.work.open-cluster-management.io fix:",
		"so ClusterProfiles are off fix:", "warn packets are limited to 131072 bytes", "1 of the checks failed")
}

func TestTheDoctorExplainsEachWayThatTLSFails(t *testing.T) {
	f := newFleet(t)
	ca, err := testbed.NewCA(t.TempDir())
	must(t, err)
	f.useOwnBroker(testbed.BrokerOptions{CA: ca, RequireClientCert: true})
	foreign := t.TempDir()
	f.succeed("certs", "--pki", foreign, "--host", "127.0.0.1", "--lifetime", "24h")
	file := func(name string) string { return filepath.Join(foreign, "bridge", name) }
	doctor := func(flags ...string) []string { return append([]string{"doctor", "--broker", f.broker.URL}, flags...) }

	f.fail(doctor("--ca-file", file("ca.crt")), "fix: give --ca-file with the CA that signed")
	f.fail(doctor("--ca-file", ca.CAFile, "--cert-file", file("tls.crt"), "--key-file", file("tls.key")),
		"warn the client certificate expires on", "that the broker trusts the CA of --cert-file")
	f.fail(doctor("--broker", "mqtts://"+testbed.FreeAddr()), "that the broker is running")

	f.useOwnBroker(testbed.BrokerOptions{CA: ca})
	client, err := ca.Issue("client")
	must(t, err)
	requireText(t, f.operate(doctor("--ca-file", ca.CAFile, "--cert-file", client.CertFile, "--key-file", client.KeyFile)...),
		"warn the broker also admits clients without credentials")
}

func TestTheDoctorFindsWhatMosquittoAndRBACDenyInSilence(t *testing.T) {
	needsPrograms(t, "Mosquitto and kube-apiserver")
	f := newFleet(t)
	for config, wanted := range map[string]string{
		"acl_file " + f.file("acl", "topic write #\n"): "FAIL the subscription to sources/hub/clusters/+/agentevents is denied silently",
		"acl_file " + f.file("acl", "topic read #\n"):  "FAIL cannot publish on sources/hub/clusters/+/sourceevents",
		"message_size_limit 100000":                    "give its real limit as --max-packet-size",
	} {
		f.useOwnBroker(testbed.BrokerOptions{Config: config})
		f.fail([]string{"doctor", "--broker", f.broker.URL}, wanted)
	}

	nobody, err := f.hub.ServiceAccountKubeconfig(f.ctx, f.source, "nobody")
	must(t, err)
	for wanted, args := range map[string][]string{
		"this identity may not update, patch manifestworks.work.open-cluster-management.io/status fix:": {"doctor", "--broker", f.broker.URL},
		"you need the permission to list, watch managedclusters":                                        {"status"},
	} {
		out, _ := f.command(slices.Concat(args, []string{"--kubeconfig", nobody})...)
		requireText(t, out, wanted)
	}
}

func TestTheDoctorIsNotMisledByRabbitMQsStaleQueues(t *testing.T) {
	f := newFleet(t)
	f.useEmbeddedBroker(testbed.BrokerOptions{StaleQueues: true})
	requireText(t, f.operate("doctor", "--broker", f.broker.URL), "ok published on sources/hub/clusters/+/sourceevents", "got through")
}
