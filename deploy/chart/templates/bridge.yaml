apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ quote .Release.Name }}
  labels: {{ include "bridge.labels" . }}
spec:
  replicas: {{ .Values.replicas }}
  # A new replica is ready once the broker has admitted it. Until then every old one stays.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{ include "bridge.labels" . }}
  template:
    metadata:
      labels: {{ include "bridge.labels" . }}
    spec:
      serviceAccountName: {{ quote .Release.Name }}
      {{- include "pod" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "bridge.labels" . }}
      containers:
        - name: bridge
          image: {{ quote .Values.image }}
          args:
            - run
            - --listen=:8080
            {{- include "bridge.flags" . | splitList "\n" | toYaml | nindent 12 }}
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
          resources: {{ toJson .Values.resources }}
          {{- include "container" . | nindent 10 }}
          volumeMounts:
            {{- if .Values.broker.secret }}
            - {name: broker, mountPath: /etc/broker, readOnly: true}
            {{- end }}
            {{- if .Values.issuer.secret }}
            - {name: issuer, mountPath: /etc/issuer, readOnly: true}
            {{- end }}
      volumes:
        {{- with .Values.broker.secret }}
        - name: broker
          {{- include "credentials" (dict "secret" . "Values" $.Values) | nindent 10 }}
        {{- end }}
        {{- with .Values.issuer.secret }}
        - name: issuer
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ quote .Release.Name }}
  labels: {{ include "bridge.labels" . }}
spec:
  maxUnavailable: 1
  # A broker that is down makes the active replica unready. That must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "bridge.labels" . }}
