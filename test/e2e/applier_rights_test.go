package e2e

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"
)

func role(name, rules string) string {
	return fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {namespace: $NS, name: %s}, rules: %s}`, name, rules)
}

// grant gives a ServiceAccount in the edge's namespace rights in that namespace, or everywhere if kind is ClusterRole.
func (e *edge) grant(kind, account, rules string) {
	e.f.t.Helper()
	namespace, name := e.name, e.name+"-"+account
	if kind == "ClusterRole" {
		namespace = ""
	}
	const group = "rbac.authorization.k8s.io"
	e.object(strings.ToLower(kind)+"s."+group, name).in(namespace).create(fmt.Sprintf(`{apiVersion: %s/v1, kind: %s, metadata: {name: %s}, rules: %s}`, group, kind, name, rules))
	e.object(strings.ToLower(kind)+"bindings."+group, name).in(namespace).create(fmt.Sprintf(`{apiVersion: %[1]s/v1, kind: %[2]sBinding, metadata: {name: %[3]s},
	  roleRef: {apiGroup: %[1]s, kind: %[2]s, name: %[3]s}, subjects: [{kind: ServiceAccount, namespace: $NS, name: %[4]s}]}`, group, kind, name, account))
}

func TestExecutorCanDoNoMoreThanItsAccount(t *testing.T) {
	needsBuiltInKinds(t)
	e := ownFleet(newFleet(t))
	const executor = `executor: {subject: {type: ServiceAccount, serviceAccount: {namespace: $NS, name: team}}}`
	as := e.with("{" + executor + "}")
	secret := `{apiVersion: v1, kind: Secret, metadata: {namespace: $NS, name: private}, stringData: {key: classified}}`
	e.object("secrets", "private").create(secret)

	early := e.createWork("early", "x", as).awaitCurrent(workv1.WorkApplied, metav1.ConditionFalse, "not allowed", "team")
	e.grant("Role", "team", `[{apiGroups: ["", rbac.authorization.k8s.io], resources: [configmaps, roles, rolebindings], verbs: [get, create, update, patch, delete]}]`)
	early.awaitApplied()

	e.createWork("modest", "", e.holding(role("modest", `[{apiGroups: [""], resources: [configmaps], verbs: [get]}]`)), as).applied()
	for name, manifest := range map[string]string{
		"role": role("greedy", `[{apiGroups: [""], resources: [secrets], verbs: [get]}]`),
		"binding": `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {namespace: $NS, name: greedy},
		  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, namespace: $NS, name: team}]}`,
	} {
		e.createWork(name, "", e.holding(manifest), as).awaitCurrent(workv1.WorkApplied, metav1.ConditionFalse, "not currently held")
	}
	e.object("roles.rbac.authorization.k8s.io", "greedy").require(".metadata.name", "absent")
	e.object("rolebindings.rbac.authorization.k8s.io", "greedy").require(".metadata.name", "absent")

	spy := e.createWork("spy", "", e.holding(secret), e.with(`{`+executor+`, manifestConfigs: [{resourceIdentifier: {resource: secrets, namespace: $NS, name: private},
	  updateStrategy: {type: ReadOnly}, feedbackRules: [{type: JSONPaths, jsonPaths: [{name: key, path: .data.key}]}]}]}`))
	spy.awaitCurrent(workv1.WorkApplied, metav1.ConditionFalse, "not allowed to get")
	values := spy.get().Status.ResourceStatus.Manifests[0].StatusFeedbacks.Values
	must(t, expect(len(values) == 0, "the work read %v", values))
}

func TestAgentThatMayNotWatchAKindStillAppliesAndRepairsIt(t *testing.T) {
	needsBuiltInKinds(t)
	f := newFleet(t)
	f.startBridge()
	e := f.newOwnEdge(f.clusterName(), nil)
	e.grant("ClusterRole", "agent", `[{apiGroups: [""], resources: [configmaps], verbs: [get, create, update, patch, delete]},
	  {apiGroups: ["", work.open-cluster-management.io, apiextensions.k8s.io], verbs: ["*"],
	   resources: [secrets, nodes, appliedmanifestworks, appliedmanifestworks/status, customresourcedefinitions]}]`)
	var err error
	e.own.kubeconfig, err = e.own.cluster.ServiceAccountKubeconfig(f.ctx, e.name, "agent")
	must(t, err)

	w := e.add().createWork("config", "x").awaitApplied()
	e.own.daemon.awaitLog("may not watch")
	e.removeByHand("config")
	e.awaitWorkload("config", "x")

	e.createWork("beyond", "", e.holding(deployment(""))).awaitCurrent(workv1.WorkApplied, metav1.ConditionFalse, "Deployment", "forbidden")
	w.delete().awaitGone()
	e.requireRemoved("config", "config")
}
