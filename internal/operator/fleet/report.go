package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/internal/removal"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// A Report is the state of the fleet at one moment. Its text is safe to print.
type Report struct {
	Clusters  []Cluster        `json:"clusters"`
	Templates []Rollout        `json:"templates"`
	Works     []Work           `json:"works,omitempty"`  // in a report on one cluster
	Strays    []v1alpha1.Stray `json:"strays,omitempty"` // likewise
}

// A Cluster is one edge.
type Cluster struct {
	Name      string                 `json:"name"`
	Source    string                 `json:"source"`
	Accepted  bool                   `json:"accepted"`
	Connected metav1.ConditionStatus `json:"connected"`
	LastSeen  time.Time              `json:"lastSeen,omitzero"`
	// AgentVersion is that of ocm-bridge agent, and AppliesWorks is false if it runs beside OCM's.
	AgentVersion string `json:"agentVersion,omitempty"`
	AppliesWorks bool   `json:"appliesWorks"`
	Credentials
	Counts
	Strays  int    `json:"strays"` // works that only the edge has
	Problem string `json:"problem,omitempty"`
}

// A Rollout is the references to one template.
type Rollout struct {
	Name     string `json:"name"`     // with its namespace
	Revision int64  `json:"revision"` // 0 if the template does not exist
	Counts
	Expired int    `json:"expired"`           // clusters in which it has completed and outlived its time to live
	Problem string `json:"problem,omitempty"` // why its references do not follow its selector, or what its delete waits for
}

// Counts are of works by their State.
type Counts struct {
	Applied int `json:"applied"`
	// Ready and Progressing are among Applied. The rest of those have an agent that reports no health.
	Ready       int `json:"ready"`
	Progressing int `json:"progressing"`
	Unhealthy   int `json:"unhealthy"`
	Behind      int `json:"behind"`
	Failed      int `json:"failed"`
	Deleting    int `json:"deleting"`
	Stuck       int `json:"stuck"`
}

func (c *Counts) add(state State, ready metav1.ConditionStatus) {
	switch ready {
	case metav1.ConditionTrue:
		c.Ready++
	case metav1.ConditionUnknown:
		c.Progressing++
	}
	switch state {
	case Applied:
		c.Applied++
	case Unhealthy:
		c.Unhealthy++
	case Behind:
		c.Behind++
	case Failed:
		c.Failed++
	case Deleting:
		c.Deleting++
	case Stuck:
		c.Stuck++
	}
}

// A Work is a ManifestWork or a ReferenceWork.
type Work struct {
	Name     string `json:"name"`
	Template string `json:"template,omitempty"`
	State    State  `json:"state"`
	// Ready is the health of the current version. It is empty until that is applied, and if the agent reports none.
	Ready  metav1.ConditionStatus `json:"ready,omitempty"`
	Reason string                 `json:"reason,omitempty"`
}

// A View follows the hub.
type View struct {
	only                                           string
	clusters, leases, works, references, templates *cache
	identities                                     *kube.Cache[*identity.Edge]
}

// Watch follows one cluster, or else those of one source, or else of every source, until ctx ends.
func Watch(ctx context.Context, client *kube.Client, cluster, source string) (*View, error) {
	clusters := labelled(source)
	if cluster != "" {
		if _, err := findCluster(ctx, client, cluster); err != nil {
			return nil, err
		}
		clusters = kube.Source[*object]{Resource: kube.Clusters, FieldSelector: byName + cluster}
	}
	caches, err := follow(ctx, client, cluster == "", clusters,
		kube.Source[*object]{Resource: kube.Leases, Namespace: cluster, FieldSelector: byName + objects.LeaseName},
		kube.Source[*object]{Resource: kube.Works, Namespace: cluster},
		kube.Source[*object]{Resource: kube.References, Namespace: cluster},
		kube.Source[*object]{Resource: kube.Templates})
	if err != nil {
		return nil, err
	}
	identities, err := followIdentities(ctx, client)
	if err != nil {
		return nil, err
	}
	v := &View{cluster, caches[0], caches[1], caches[2], caches[3], caches[4], identities}
	if cluster != "" && len(v.clusters.All())+len(v.works.All())+len(v.references.All()) == 0 {
		return nil, errNoCluster(cluster)
	}
	return v, nil
}

func labelled(source string) kube.Source[*object] {
	selector := v1alpha1.SourceLabel
	if source != "" {
		selector += "=" + source
	}
	return kube.Source[*object]{Resource: kube.Clusters, LabelSelector: selector}
}

// Names lists the clusters of every source.
func Names(ctx context.Context, client *kube.Client) ([]string, error) {
	caches, err := follow(ctx, client, true, labelled(""))
	if err != nil {
		return nil, err
	}
	var names []string
	for _, cluster := range sortedByName(caches[0].All()) {
		names = append(names, cluster.Name)
	}
	return names, nil
}

// expired counts the clusters that fan-out keeps a template out of, because it has run there.
func (v *View) expired(template *object, clusters []*object) (count int) {
	// The bridge drops from its record what an edit of the template has made void.
	recorded := removal.Read(template.Status.Conditions).Expired(func(string) bool { return true })
	for _, cluster := range clusters {
		if recorded.Has(cluster.Name) && v.references.Get(cluster.Name, template.Name) == nil {
			count++
		}
	}
	return count
}

// Report describes what the view holds now.
func (v *View) Report(now time.Time) Report {
	clusters := sortedByName(v.clusters.All())
	if v.only != "" && len(clusters) == 0 { // works can outlive their cluster
		clusters = []*object{{metadata: metadata{Name: v.only}}}
	}
	report := Report{Clusters: []Cluster{}, Templates: []Rollout{}}
	rollouts := map[string]*Rollout{}
	for _, template := range v.templates.All() {
		if v.only != "" { // it sees too few references to speak for a template
			break
		}
		if problem, expired := templateProblem(template, v.references), v.expired(template, clusters); problem != "" || expired > 0 {
			name := template.Namespace + "/" + template.Name
			rollouts[name] = &Rollout{Name: name, Revision: template.Generation, Expired: expired, Problem: problem}
		}
	}
	for _, cluster := range clusters {
		row := Cluster{
			Name: cluster.Name, Source: cluster.source(), Accepted: cluster.Spec.HubAcceptsClient,
			Connected:    cmp.Or(cluster.condition(v1alpha1.ConditionConnected).Status, metav1.ConditionUnknown),
			AgentVersion: fmt.Sprintf("%.60s", printable(cluster.Annotations.Version)), AppliesWorks: cluster.Annotations.AppliesWorks == "true",
		}
		if lease := v.leases.Get(cluster.Name, objects.LeaseName); lease != nil {
			row.LastSeen = lease.Spec.RenewTime
		}
		for _, work := range sortedByName(append(v.works.In(cluster.Name), v.references.In(cluster.Name)...)) {
			reference := work.Spec.WorkReference
			template := v.templates.Get(reference.Namespace, reference.Name)
			state, reason := judge(cluster, work, template, now)
			var ready metav1.ConditionStatus
			if state == Applied || state == Unhealthy {
				ready = metav1.ConditionStatus(printable(string(work.readiness().Status)))
			}
			row.add(state, ready)
			var name string
			if reference.Name != "" {
				name = printable(reference.String())
				if rollouts[name] == nil {
					rollouts[name] = &Rollout{Name: name, Revision: cmp.Or(template, &object{}).Generation}
				}
				rollouts[name].add(state, ready)
			}
			if v.only != "" {
				report.Works = append(report.Works, Work{work.Name, name, state, ready, reason})
			}
		}
		strays, _ := cluster.strays() // clusterProblem has the error
		credentials, problem := v.credentialsOf(cluster, now)
		row.Strays, row.Credentials, row.Problem = len(strays), credentials, together(clusterProblem(cluster, row.Counts), problem)
		if v.only != "" {
			report.Strays = printableStrays(strays)
		}
		report.Clusters = append(report.Clusters, row)
	}
	for _, name := range slices.Sorted(maps.Keys(rollouts)) {
		report.Templates = append(report.Templates, *rollouts[name])
	}
	return report
}
