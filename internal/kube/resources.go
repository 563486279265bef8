package kube

import "k8s.io/apimachinery/pkg/runtime/schema"

// A Resource is a kind of object.
type Resource struct {
	schema.GroupVersionResource
	Kind string
}

// The resources that the bridge reads or writes.
var (
	Works         = resource("work.open-cluster-management.io", "v1", "manifestworks", "ManifestWork")
	References    = resource("work.open-cluster-management.io", "v1alpha1", "referenceworks", "ReferenceWork")
	Templates     = resource("work.open-cluster-management.io", "v1alpha1", "manifestworkreplicasets", "ManifestWorkReplicaSet")
	Revisions     = resource("apps", "v1", "controllerrevisions", "ControllerRevision")
	Clusters      = resource("cluster.open-cluster-management.io", "v1", "managedclusters", "ManagedCluster")
	AddOns        = resource("addon.open-cluster-management.io", "v1alpha1", "managedclusteraddons", "ManagedClusterAddOn")
	AddOnsV1beta1 = resource("addon.open-cluster-management.io", "v1beta1", "managedclusteraddons", "ManagedClusterAddOn")
	Profiles      = resource("multicluster.x-k8s.io", "v1alpha1", "clusterprofiles", "ClusterProfile")
	Identities    = resource("bridge.open-cluster-management.io", "v1alpha1", "edgeidentities", "EdgeIdentity")
	Tokens        = resource("bridge.open-cluster-management.io", "v1alpha1", "jointokens", "JoinToken")
	ConfigMaps    = resource("", "v1", "configmaps", "ConfigMap")
	Leases        = resource("coordination.k8s.io", "v1", "leases", "Lease")
	Namespaces    = resource("", "v1", "namespaces", "Namespace")
	Secrets       = resource("", "v1", "secrets", "Secret")
	AppliedWorks  = resource("work.open-cluster-management.io", "v1", "appliedmanifestworks", "AppliedManifestWork")
	Definitions   = resource("apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition")
	Events        = resource("", "v1", "events", "Event")
)

func resource(group, version, plural, kind string) Resource {
	return Resource{schema.GroupVersionResource{Group: group, Version: version, Resource: plural}, kind}
}

// String returns the name that kubectl and RBAC messages use.
func (r Resource) String() string { return r.GroupResource().String() }

// APIVersion returns the apiVersion field of the resource's objects.
func (r Resource) APIVersion() string { return r.GroupVersion().String() }

func (r Resource) root() string {
	if r.Group == "" {
		return "/api/" + r.Version
	}
	return "/apis/" + r.APIVersion()
}
