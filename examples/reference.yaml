# Runs the template of template.yaml on one more cluster, whatever its labels.
apiVersion: work.open-cluster-management.io/v1alpha1
kind: ReferenceWork
metadata:
  name: banner
  namespace: edge-2 # the cluster to run on
spec:
  workReference:
    namespace: bridge-templates
    name: banner
