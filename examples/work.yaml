# Puts a ConfigMap on one cluster. Edit it and apply it again, or delete it, and the edge follows.
#
#   kubectl apply -f examples/work.yaml
#   kubectl wait -f examples/work.yaml --for=condition=Available
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: hello
  namespace: edge-1 # the cluster to run on
spec:
  workload:
    manifests:
      - apiVersion: v1
        kind: ConfigMap
        metadata:
          name: hello
          namespace: default
        data:
          message: hello, edge
