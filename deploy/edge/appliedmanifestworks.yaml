# The work agent records what it applied in objects of this kind. It is their
# only writer, so they need no schema, and any version of the agent fits.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: appliedmanifestworks.work.open-cluster-management.io
spec:
  group: work.open-cluster-management.io
  scope: Cluster
  names: {kind: AppliedManifestWork, plural: appliedmanifestworks}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
