package testbed

import (
	"fmt"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type column = apiextensionsv1.CustomResourceColumnDefinition

// schemalessKind stands in for an upstream CRD, so that the embedded hub needs no
// files. It has generations, finalizers and status, but no validation or defaults.
type schemalessKind struct {
	group, kind   string
	versions      []string // the first is stored
	shortNames    []string
	clusterScoped bool
	noStatus      bool
	columns       []column
}

func schemalessCRDs() []*crd {
	kinds := []schemalessKind{{
		group: "work.open-cluster-management.io", kind: "ManifestWork", versions: []string{"v1"}, shortNames: []string{"mw"},
		columns: []column{
			{Name: "Generation", Type: "integer", JSONPath: ".metadata.generation"},
			conditionColumn("Applied", "Applied"),
			conditionColumn("Available", "Available"),
		},
	}, {
		group: "work.open-cluster-management.io", kind: "ManifestWorkReplicaSet", versions: []string{"v1alpha1"}, shortNames: []string{"mwrs"},
		columns: []column{{Name: "Generation", Type: "integer", JSONPath: ".metadata.generation"}},
	}, {
		group: "cluster.open-cluster-management.io", kind: "ManagedCluster", versions: []string{"v1"}, shortNames: []string{"mcl"}, clusterScoped: true,
		columns: []column{
			{Name: "Accepted", Type: "boolean", JSONPath: ".spec.hubAcceptsClient"},
			conditionColumn("Joined", "ManagedClusterJoined"),
			conditionColumn("Available", "ManagedClusterConditionAvailable"),
			conditionColumn("Connected", "BridgeConnected"),
		},
	}, {
		group: "cluster.open-cluster-management.io", kind: "ClusterClaim", versions: []string{"v1alpha1"}, clusterScoped: true, noStatus: true,
		columns: []column{{Name: "Value", Type: "string", JSONPath: ".spec.value"}},
	}, {
		group: "addon.open-cluster-management.io", kind: "ManagedClusterAddOn", versions: []string{"v1alpha1", "v1beta1"}, shortNames: []string{"mca"},
		columns: []column{conditionColumn("Available", "Available")},
	}, {
		group: "multicluster.x-k8s.io", kind: "ClusterProfile", versions: []string{"v1alpha1", "v1alpha2"},
		columns: []column{
			{Name: "Kubernetes", Type: "string", JSONPath: ".status.version.kubernetes"},
			conditionColumn("Healthy", "ControlPlaneHealthy"),
		},
	}, {
		group: "coordination.k8s.io", kind: "Lease", versions: []string{"v1"}, noStatus: true,
		columns: []column{{Name: "Renewed", Type: "date", JSONPath: ".spec.renewTime"}},
	}}
	all := make([]*crd, len(kinds))
	for i, kind := range kinds {
		all[i] = kind.crd()
	}
	return all
}

func conditionColumn(name, condition string) column {
	return column{Name: name, Type: "string", JSONPath: fmt.Sprintf(".status.conditions[?(@.type==%q)].status", condition)}
}

func (k schemalessKind) crd() *crd {
	plural := strings.ToLower(k.kind) + "s"
	c := &crd{
		ObjectMeta: metav1.ObjectMeta{
			Name: plural + "." + k.group,
			// Groups under k8s.io are refused without it.
			Annotations: map[string]string{apiextensionsv1.KubeAPIApprovedAnnotation: "unapproved, a stand-in for tests"},
		},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: k.group,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: k.kind, Plural: plural, ShortNames: k.shortNames},
			Scope: apiextensionsv1.NamespaceScoped,
		},
	}
	if k.clusterScoped {
		c.Spec.Scope = apiextensionsv1.ClusterScoped
	}
	columns := append([]column{}, k.columns...)
	columns = append(columns, column{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"})
	for i, name := range k.versions {
		version := apiextensionsv1.CustomResourceDefinitionVersion{
			Name: name, Served: true, Storage: i == 0,
			Schema: &apiextensionsv1.CustomResourceValidation{
				OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
			},
			AdditionalPrinterColumns: columns,
		}
		if !k.noStatus {
			version.Subresources = &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}}
		}
		c.Spec.Versions = append(c.Spec.Versions, version)
	}
	return c
}
