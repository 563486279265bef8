package e2e

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/engine"
)

func TestTheChartGrantsWhatTheBridgeNeedsAndNoMore(t *testing.T) {
	needsPrograms(t, "helm")
	t.Parallel()
	right := func(namespace, verb, group, resource, name string) string {
		return fmt.Sprintf("%s %s.%s %q in %q", verb, strings.TrimSuffix(resource, "/"), group, name, namespace)
	}
	config := engine.Defaults()
	config.LeaderElectionNamespace, config.TemplateNamespaces = "home", []string{"a", "b"}
	config.IssuerDir, config.Lockouts.Namespace, config.Lockouts.Name = "/etc/issuer", "home", "mosquitto-lockouts"
	// Only OCM's webhook asks for these, so the bridge cannot require them.
	needed := sets.New(right("", "create", "cluster.open-cluster-management.io", "managedclustersets/join", "default"),
		right("", "update", "register.open-cluster-management.io", "managedclusters/accept", ""))
	for _, need := range engine.Needs(config) {
		for _, verb := range need.Verbs {
			needed.Insert(right(need.Namespace, verb, need.Resource.Group, need.Resource.Resource+"/"+need.Subresource, need.Name))
		}
	}
	granted := sets.New[string]()
	roles, err := chartRoles(t.Context(), "--namespace", "home", "--set", "templateNamespaces={a,b}")
	must(t, err)
	for _, role := range roles {
		for _, rule := range role.Rules {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					granted.Insert(right(role.Namespace, verb, strings.Join(rule.APIGroups, ","), resource, strings.Join(rule.ResourceNames, ",")))
				}
			}
		}
	}
	if !granted.Equal(needed) {
		t.Errorf("missing: %v\nexcess: %v", sets.List(needed.Difference(granted)), sets.List(granted.Difference(needed)))
	}
}

func TestTheChartRefusesValuesThatCannotWork(t *testing.T) {
	needsPrograms(t, "helm")
	t.Parallel()
	for value, want := range map[string]string{
		"mosquitto.enabled=false":       "set broker.url",
		"broker.url=mqtts://other":      "set mosquitto.enabled=false",
		"certManager.issuerRef.name=ca": "set certManager.hosts",
		"certManager.hosts={mqtt}":      "no effect without certManager.issuerRef",
		"sourceId=typo":                 "sourceId",
		"mosquitto.revoked={a b}":       "revoked",
	} {
		out, err := exec.CommandContext(t.Context(), "helm", "template", chartDir, "--set", value).CombinedOutput()
		if err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s gave %v, and no word of %q:\n%.600s", value, err, want, out)
		}
	}
}

func TestTheChartUpgradesToAnotherBrokerAndUninstallsWithoutLoss(t *testing.T) {
	in := install(t)
	in.helm("--set", "mosquitto.enabled=false,broker.url=wss://broker.example,broker.username=me,broker.keys.password=word,broker.keys.cert=,broker.keys.key=")
	deployments, err := in.hub.Kube.AppsV1().Deployments(in.namespace).List(in.ctx, metav1.ListOptions{})
	must(t, err)
	args := deployments.Items[0].Spec.Template.Spec.Containers[0].Args
	want := []string{"--broker=wss://broker.example", "--ca-file=/etc/broker/ca.crt", "--password-file=/etc/broker/word", "--username=me"}
	if len(deployments.Items) != 1 || !slices.Equal(args[2:6], want) {
		t.Errorf("there are %d Deployments, and the first has the arguments %v", len(deployments.Items), args)
	}
	if rendered := runProgram(t, "", "helm", "template", chartDir, "--set", "serviceMonitor.enabled=true,serviceMonitor.labels.team=x"); !strings.Contains(rendered, `"team":"x"`) {
		t.Error("there is no labelled ServiceMonitor")
	}

	runProgram(t, "", "helm", "uninstall", releaseName, "--kubeconfig", in.hub.Kubeconfig, "--namespace", in.namespace)
	for _, name := range []string{in.source + "-templates", in.source + "-inventory"} {
		namespace, err := in.hub.Kube.CoreV1().Namespaces().Get(in.ctx, name, metav1.GetOptions{})
		if err != nil || namespace.DeletionTimestamp != nil {
			t.Errorf("the namespace %s was deleted (%v)", name, err)
		}
	}
}

// With the default of 25%, a rollout of four replicas removes one before any successor is ready.
func TestARolloutRemovesNoReplicaBeforeItsSuccessorIsReady(t *testing.T) {
	needsPrograms(t, "helm")
	t.Parallel()
	for document := range strings.SplitSeq(runProgram(t, "", "helm", "template", chartDir, "--show-only", "templates/bridge.yaml"), "\n---\n") {
		var deployment appsv1.Deployment
		must(t, yaml.Unmarshal([]byte(document), &deployment))
		if update := deployment.Spec.Strategy.RollingUpdate; update != nil && update.MaxUnavailable.String() == "0" {
			return
		}
	}
	t.Error("the Deployment does not set maxUnavailable to 0")
}

func TestWithCertManagerOnlyTheCABundleComesFromTheIssuersSecret(t *testing.T) {
	needsPrograms(t, "helm")
	t.Parallel()
	rendered := runProgram(t, "", "helm", "template", chartDir, "--set", "certManager.issuerRef.name=ca,certManager.hosts={mqtt.example.com}")
	requireText(t, rendered,
		`secretName: bridge-tls-managed issuerRef: {"name":"ca"} commonName: "system:bridge" usages: [digital signature, client auth]`,
		`commonName: "system:broker" usages: [digital signature, server auth]`, `dnsNames: ["mqtt.example.com","mosquitto"]`,
		`name: broker-tls-managed, items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]} - secret: {name: "issuer-tls", items: [{key: ca.crt, path: ca.crt}]}`)
}
