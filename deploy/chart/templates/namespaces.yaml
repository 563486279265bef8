{{- range append .Values.templateNamespaces .Values.profileNamespace | uniq }}
{{- if and (ne . $.Release.Namespace) (not (lookup "v1" "Namespace" "" .)) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote . }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
{{- end }}
