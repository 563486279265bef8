package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

const appNamespace = "app"

var (
	configMaps      = kube.Resource{GroupVersionResource: corev1.SchemeGroupVersion.WithResource("configmaps"), Kind: "ConfigMap"}
	serviceAccounts = kube.Resource{GroupVersionResource: corev1.SchemeGroupVersion.WithResource("serviceaccounts"), Kind: "ServiceAccount"}
	deployments     = kube.Resource{GroupVersionResource: appsv1.SchemeGroupVersion.WithResource("deployments"), Kind: "Deployment"}
)

// appParts are the manifests of one app, of 2 KB together. An edit changes $version.
var appParts = []struct {
	kind kube.Resource
	body string
}{
	{configMaps, `"data":{"version":"$version","settings":"` + strings.Repeat(`feature.of.$name=on\n`, 30) + `"}`},
	{serviceAccounts, `"automountServiceAccountToken":false`},
	{deployments, `"spec":{"replicas":2,"selector":{"matchLabels":{"app":"$name"}},"template":{"metadata":{"labels":{"app":"$name"}},
		"spec":{"serviceAccountName":"$name","volumes":[{"name":"config","configMap":{"name":"$name"}}],"containers":[{
			"name":"app","image":"registry.example/app:$version","args":["--config=/etc/app/settings"],
			"ports":[{"name":"http","containerPort":8080}],"volumeMounts":[{"name":"config","mountPath":"/etc/app"}],
			"resources":{"requests":{"cpu":"10m","memory":"32Mi"},"limits":{"memory":"64Mi"}},
			"readinessProbe":{"httpGet":{"path":"/readyz","port":"http"}}}]}}}`},
}

// The versions of apps are also the generations of their works.
const (
	created = 1
	edited  = 2
	deleted = 3
)

// apps is the workload of a real edge: works whose manifests go round appParts.
type apps struct {
	prefix           string
	works, manifests int
}

// A manifest is one resource of apps, at one version.
type manifest struct {
	key
	kind   kube.Resource
	work   key
	body   jsontext.Value
	edited bool // it differs from one version to the next
}

func (a apps) workKey(i int) key { return key{clusterName(0), fmt.Sprint(a.prefix, "-", i)} }

func (a apps) holds(work *object) bool { return strings.HasPrefix(work.Metadata.Name, a.prefix) }

// manifest returns the i-th of all works' manifests.
func (a apps) manifest(i, version int) manifest {
	work, ordinal := a.workKey(i/a.manifests), i%a.manifests
	part, name := appParts[ordinal%len(appParts)], fmt.Sprint(work.name, "-", ordinal/len(appParts))
	body := fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"metadata":{"namespace":%q,"name":%q,"labels":{"app":"$name"}},%s}`,
		part.kind.APIVersion(), part.kind.Kind, appNamespace, name, part.body)
	return manifest{
		key: key{appNamespace, name}, kind: part.kind, work: work, edited: strings.Contains(body, "$version"),
		body: jsontext.Value(strings.NewReplacer("$name", name, "$version", fmt.Sprint(version)).Replace(body)),
	}
}

func (m manifest) fields() (f fields) {
	_ = json.Unmarshal(m.body, &f) // it is made from appParts
	return f
}

func (a apps) ofKind(kind kube.Resource, version int) (found []manifest) {
	for i := range a.works * a.manifests {
		if m := a.manifest(i, version); m.kind == kind {
			found = append(found, m)
		}
	}
	return found
}

// spec returns a work's ManifestWorkSpec, with a feedback rule for each Deployment.
func (a apps) spec(work, version int) fields {
	var manifests []jsontext.Value
	var configs []fields
	for i := range a.manifests {
		m := a.manifest(work*a.manifests+i, version)
		if manifests = append(manifests, m.body); m.kind == deployments {
			configs = append(configs, fields{
				"resourceIdentifier": fields{"group": m.kind.Group, "resource": m.kind.Resource, "namespace": m.namespace, "name": m.name},
				"feedbackRules":      []fields{{"type": "WellKnownStatus"}},
			})
		}
	}
	return fields{"workload": fields{"manifests": manifests}, "manifestConfigs": configs}
}

// verify reads an edge afresh. It must have all that the manifests set, and no other resource of their kinds.
func (a apps) verify(ctx context.Context, edge *apiClient, version int) error {
	if version == deleted {
		return verifyEmpty(ctx, edge)
	}
	for _, part := range appParts {
		missing := map[key]manifest{}
		for _, m := range a.ofKind(part.kind, version) {
			missing[m.key] = m
		}
		err := edge.each(ctx, part.kind, func(data jsontext.Value) error {
			var have fields
			if err := json.Unmarshal(data, &have); err != nil {
				return err
			}
			metadata, _ := have["metadata"].(fields)
			k := key{fmt.Sprint(metadata["namespace"]), fmt.Sprint(metadata["name"])}
			m, wanted := missing[k]
			delete(missing, k)
			switch {
			case k.namespace != appNamespace:
			case !wanted:
				return fmt.Errorf("the edge still has %s %s", part.kind.Kind, k.name)
			case !equality.Semantic.DeepDerivative(m.fields(), identify(m.kind, k, have)): // a list's items have no kind
				return fmt.Errorf("%s %s differs from version %d of its manifest", part.kind.Kind, k.name, version)
			}
			return nil
		})
		if err != nil {
			return err
		} else if len(missing) > 0 {
			return fmt.Errorf("the edge lacks %d %s", len(missing), part.kind.Resource)
		}
	}
	return nil
}

// verifyEmpty checks that neither the resources nor an agent's records of them are left.
func verifyEmpty(ctx context.Context, edge *apiClient) error {
	for _, kind := range []kube.Resource{kube.AppliedWorks, kube.Secrets} {
		if err := edge.each(ctx, kind, func(jsontext.Value) error { return fmt.Errorf("the edge still has %s", kind.Resource) }); err != nil {
			return err
		}
	}
	return apps{}.verify(ctx, edge, created)
}
