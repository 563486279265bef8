{{- define "bridge.labels" -}}
{app.kubernetes.io/name: ocm-bridge, app.kubernetes.io/instance: {{ quote .Release.Name }}}
{{- end }}

{{- define "mosquitto.labels" -}}
{app.kubernetes.io/name: mosquitto, app.kubernetes.io/instance: {{ quote .Release.Name }}}
{{- end }}

{{/* The flags that ocm-bridge run and ocm-bridge doctor share, one a line. */}}
{{- define "bridge.flags" -}}
{{- if not .Values.mosquitto.enabled -}}
--broker={{ required "set broker.url, since mosquitto.enabled is false" .Values.broker.url }}
{{- else if .Values.broker.url -}}
{{ fail "set mosquitto.enabled=false to use broker.url" }}
{{- else -}}
--broker=mqtts://mosquitto:8883
{{- end }}
{{- range $flag, $key := .Values.broker.keys }}{{ if and $key $.Values.broker.secret }}
--{{ $flag }}-file=/etc/broker/{{ $key }}
{{- end }}{{ end }}
{{- with .Values.broker.username }}
--username={{ . }}
{{- end }}
--source-id={{ .Values.sourceID }}
{{- range .Values.templateNamespaces }}
--template-namespace={{ . }}
{{- end }}
--profile-namespace={{ .Values.profileNamespace }}
{{- if .Values.issuer.secret }}
--issuer=/etc/issuer
--edge-lifetime={{ .Values.issuer.edgeLifetime }}
{{- end }}
--lockouts={{ .Release.Namespace }}/mosquitto-lockouts
--leader-elect
--leader-elect-namespace={{ .Release.Namespace }}
{{- range .Values.extraArgs }}
{{ . }}
{{- end }}
{{- end }}

{{- define "pod" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{- define "container" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* A volume with ca.crt, tls.crt and tls.key. cert-manager knows only its own CA, so the fleet's bundle is then the issuer's. */}}
{{- define "credentials" -}}
{{- if .Values.certManager.issuerRef -}}
projected:
  defaultMode: 0440
  sources:
    - secret: {name: {{ .secret }}-managed, items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]}
    - secret: {name: {{ required "certManager needs issuer.secret" .Values.issuer.secret | quote }}, items: [{key: ca.crt, path: ca.crt}]}
{{- else -}}
secret: {secretName: {{ quote .secret }}, defaultMode: 0440}
{{- end }}
{{- end }}
