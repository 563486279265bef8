package e2e

import (
	"maps"
	"math/rand/v2"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

// A faultyOwnAgent is our agent in the fault run. It is judged by what its API server holds and has lost.
type faultyOwnAgent struct{ *ownAgent }

// Each has an API server of its own, because a template puts the same ConfigMap on every cluster.
func (r *faultRun) addOwnAgent() {
	e := r.newOwnEdge(r.clusterName(), r.startEdgeCluster(testbed.HubOptions{}))
	e.own.site = r.newSite(e.own.cluster, churnNamespace)
	e.own.flags = []string{"--keepalive", faultKeepAlive.String()}
	e.drop(func(message) bool { return r.lossy.Load() && rand.IntN(50) == 0 })
	e.add()
	r.own = append(r.own, faultyOwnAgent{e.own})
	r.edges = append(r.edges, &faultyEdge{faultyOwnAgent{e.own}, e.name, e.link})
}

func (r *faultRun) someOwnAgent() faultyOwnAgent { return r.own[r.random.IntN(len(r.own))] }

func (a faultyOwnAgent) restart() {
	a.kill()
	a.start(a.edge.link.Addr)
}

// A test cannot set the clock of a process.
func (faultyOwnAgent) setClockBack() {}

func (a faultyOwnAgent) judge(v *verdict, users *churn, objects []wanted) {
	t, ctx, cluster := a.f.t, a.f.ctx, a.edge.name
	a.judgeRemovals(v, users)

	workloads, err := a.configMaps.List(ctx, metav1.ListOptions{})
	must(t, err)
	running := map[string]corev1.ConfigMap{}
	for _, workload := range workloads.Items {
		running[workload.Name] = workload
	}
	known := map[string]bool{}
	for _, object := range objects {
		if known[object.Name] = true; !v.isLive(object) {
			continue
		}
		if got := running[object.Name].Data; !maps.Equal(got, object.want) {
			v.add(wrongWorkload, "%v should run %v, and the edge has %v", object, object.want, got)
		} else if !object.saysApplied() {
			v.add(staleStatus, "%v runs, and the hub says %+v", object, object.Status)
		}
	}
	for name, workload := range running {
		excuses := func(d deletion) bool { return (d.orphan || d.forced) && users.had(d.uid, workload.Data["value"]) }
		if !known[name] && !slices.ContainsFunc(users.deletionsOf(cluster, name), excuses) {
			v.add(leftBehind, "%s/%s with %v", cluster, name, workload.Data)
		}
	}

	owners, err := a.cluster.appliedWorks.List(ctx, metav1.ListOptions{})
	must(t, err)
	for _, owner := range owners.Items {
		// Nobody may know of a work whose finalizer was stripped.
		name := owner.Spec.ManifestWorkName
		if !known[name] && !slices.ContainsFunc(users.deletionsOf(cluster, name), func(d deletion) bool { return d.forced }) {
			v.add(leftBehind, "%s has an AppliedManifestWork for %s", cluster, name)
		}
	}
	stored, err := a.cluster.Kube.CoreV1().Secrets(a.namespace).List(ctx, metav1.ListOptions{})
	must(t, err)
	if len(stored.Items) != len(owners.Items) {
		v.add(leftBehind, "%s stores %d works and has %d AppliedManifestWorks", cluster, len(stored.Items), len(owners.Items))
	}
}

// A work's workload is known by its value. A reference's has the template's value, so there each deletion excuses one removal.
func (a faultyOwnAgent) judgeRemovals(v *verdict, users *churn) {
	spent := map[string]bool{}
	for _, r := range a.removals() {
		v.removals++
		asked := users.deletionsOf(a.edge.name, r.Name)
		i := slices.IndexFunc(asked, func(d deletion) bool {
			if slices.Contains(churnedReferences, r.Name) {
				return d.at.Before(r.at) && !spent[d.uid]
			}
			return d.at.Before(r.at) && !d.orphan && users.had(d.uid, r.Data["value"])
		})
		if i < 0 {
			v.add(wrongDeletion, "%s lost %s with %v at %s; the users asked for %+v", a.edge.name, r.Name, r.Data, r.at, asked)
		} else {
			spent[asked[i].uid] = true
		}
	}
}
