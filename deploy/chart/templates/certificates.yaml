{{- define "certificate" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ .secret }}-managed
spec:
  secretName: {{ .secret }}-managed
  issuerRef: {{ toJson .issuerRef }}
  commonName: {{ quote .name }}
  usages: [digital signature, {{ .usage }}]
  privateKey: {algorithm: ECDSA}
  # Before the alert on 30 days.
  renewBefore: 1080h
{{- end }}
{{- with .Values.certManager.issuerRef }}
{{- include "certificate" (dict "issuerRef" . "secret" $.Values.broker.secret "name" "system:bridge" "usage" "client auth") }}
{{- if $.Values.mosquitto.enabled }}
{{- if not $.Values.certManager.hosts }}{{ fail "set certManager.hosts to the broker's names, as the edges reach it" }}{{ end }}
{{- include "certificate" (dict "issuerRef" . "secret" $.Values.mosquitto.secret "name" "system:broker" "usage" "server auth") }}
  dnsNames: {{ append $.Values.certManager.hosts "mosquitto" | toJson }}
{{- end }}
{{- else }}
{{- if .Values.certManager.hosts }}{{ fail "certManager.hosts has no effect without certManager.issuerRef" }}{{ end }}
{{- end }}
