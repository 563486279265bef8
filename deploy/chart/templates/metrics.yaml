apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-metrics
  labels: {{ include "bridge.labels" . }}
spec:
  clusterIP: None
  # A replica that is not ready has the metrics that say why.
  publishNotReadyAddresses: true
  selector: {{ include "bridge.labels" . }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ quote .Release.Name }}
  labels: {{ include "bridge.labels" . | fromYaml | merge (deepCopy .Values.serviceMonitor.labels) | toJson }}
spec:
  selector:
    matchLabels: {{ include "bridge.labels" . }}
  endpoints:
    - port: metrics
{{- end }}
