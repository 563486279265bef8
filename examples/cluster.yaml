# A cluster that the bridge serves: it is accepted, and it carries the bridge's source id.
# `ocm-bridge enroll edge-1` creates one like it, and issues the edge's certificate too.
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata:
  name: edge-1
  labels:
    bridge.open-cluster-management.io/source: hub
    env: prod
spec:
  hubAcceptsClient: true
  leaseDurationSeconds: 60
