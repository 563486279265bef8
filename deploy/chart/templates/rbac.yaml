{{- $name := printf "%s:%s" .Release.Namespace .Release.Name }}
{{- define "bridge.binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata: {{ toJson .metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ quote .metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote .release.Name }}, namespace: {{ quote .release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata: {{ toJson .metadata }}
{{- end }}
{{- $role := dict "kind" "Role" "release" .Release }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote .Release.Name }}

{{ include "bridge.binding" (dict "kind" "ClusterRole" "release" .Release "metadata" (dict "name" $name)) }}
rules:
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters/status]
    verbs: [patch]
  # OCM's webhook asks for this of whoever creates a cluster.
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclustersets/join]
    resourceNames: [default]
    verbs: [create]
  - apiGroups: [bridge.open-cluster-management.io]
    resources: [edgeidentities]
    verbs: [get, list, watch, create, update]
{{- if .Values.issuer.secret }}
  - apiGroups: [bridge.open-cluster-management.io]
    resources: [jointokens]
    verbs: [get, list, watch]
  # OCM's webhook asks for this of whoever creates an accepted cluster, as a token with --accept does.
  - apiGroups: [register.open-cluster-management.io]
    resources: [managedclusters/accept]
    verbs: [update]
{{- end }}
  - apiGroups: [work.open-cluster-management.io]
    resources: [manifestworks]
    verbs: [get, list, watch, patch, delete] # delete is for ttlSecondsAfterFinished
  - apiGroups: [work.open-cluster-management.io]
    resources: [referenceworks]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [work.open-cluster-management.io]
    resources: [manifestworks/status, referenceworks/status]
    verbs: [update, patch]
  - apiGroups: [addon.open-cluster-management.io]
    resources: [managedclusteraddons]
    verbs: [get, list, watch]
  - apiGroups: [addon.open-cluster-management.io]
    resources: [managedclusteraddons/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch, create]
  # By name, so that it cannot touch the leases of nodes and controllers.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [managed-cluster-lease]
    verbs: [get, list, watch, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]

{{- range .Values.templateNamespaces }}
{{ include "bridge.binding" (set $role "metadata" (dict "name" (print $name ":templates") "namespace" .)) }}
rules:
  - apiGroups: [work.open-cluster-management.io]
    resources: [manifestworkreplicasets]
    verbs: [get, list, watch, patch]
  - apiGroups: [work.open-cluster-management.io]
    resources: [manifestworkreplicasets/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
{{- end }}

{{ include "bridge.binding" (set $role "metadata" (dict "name" (print $name ":profiles") "namespace" .Values.profileNamespace)) }}
rules:
  - apiGroups: [multicluster.x-k8s.io]
    resources: [clusterprofiles]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [clusterprofiles/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]

{{ include "bridge.binding" (set $role "metadata" (dict "name" (print $name ":leader") "namespace" .Release.Namespace)) }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ocm-bridge-{{ .Values.sourceID }}]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]

{{ include "bridge.binding" (set $role "metadata" (dict "name" (print $name ":lockouts") "namespace" .Release.Namespace)) }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [mosquitto-lockouts]
    verbs: [get, list, watch, patch]
