# Stores a workload once, and runs it on every served cluster that has the label env=prod.
# The bridge keeps a ReferenceWork in each, and one edit here updates them all.
#
#   kubectl create namespace bridge-templates   # not on the demo's hub, which has no namespaces
#   kubectl apply -f examples/template.yaml
#   kubectl get referenceworks -A
apiVersion: work.open-cluster-management.io/v1alpha1
kind: ManifestWorkReplicaSet
metadata:
  name: banner
  namespace: bridge-templates
  annotations:
    bridge.open-cluster-management.io/cluster-selector: env=prod
spec:
  # The schema wants a placement. One that does not exist keeps OCM from making full copies.
  placementRefs:
    - name: none
  manifestWorkTemplate:
    workload:
      manifests:
        - apiVersion: v1
          kind: ConfigMap
          metadata:
            name: banner
            namespace: default
          data:
            message: spring sale
