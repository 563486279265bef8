{{- if .Values.mosquitto.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: mosquitto
  labels: {{ include "mosquitto.labels" . }}
data:
  {{- range list "mosquitto.conf" "run.sh" }}
  {{ . }}: |
    {{- $.Files.Get (print "mosquitto/" .) | trim | nindent 4 }}
  {{- end }}
  acl: |
    {{- .Files.Get "mosquitto/acl" | trim | nindent 4 }}
    {{- range .Values.mosquitto.revoked }}
    user {{ . }}
    topic deny #
    {{- end }}
---
# The bridge lists the revoked edges here. It may write no other ConfigMap.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mosquitto-lockouts
  labels: {{ include "mosquitto.labels" . }}
  annotations:
    helm.sh/resource-policy: keep
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mosquitto
  labels: {{ include "mosquitto.labels" . }}
spec:
  # Mosquitto does not cluster: clients of two pods would not hear each other.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ include "mosquitto.labels" . }}
  template:
    metadata:
      labels: {{ include "mosquitto.labels" . }}
      annotations:
        # The script follows every other file, but not itself.
        checksum/run.sh: {{ .Files.Get "mosquitto/run.sh" | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      {{- include "pod" . | nindent 6 }}
      containers:
        - name: mosquitto
          image: {{ quote .Values.mosquitto.image }}
          command: [sh, /mosquitto/config/run.sh]
          ports:
            - {name: mqtts, containerPort: 8883}
          readinessProbe:
            tcpSocket: {port: mqtts}
          livenessProbe:
            tcpSocket: {port: mqtts}
            periodSeconds: 30
            timeoutSeconds: 10
          resources: {{ toJson .Values.mosquitto.resources }}
          {{- include "container" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /mosquitto/config, readOnly: true}
            - {name: certs, mountPath: /mosquitto/certs, readOnly: true}
            - {name: lockouts, mountPath: /mosquitto/lockouts, readOnly: true}
            - {name: private, mountPath: /tmp}
      volumes:
        - name: private
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        - name: config
          configMap: {name: mosquitto, defaultMode: 0440}
        - name: lockouts
          configMap: {name: mosquitto-lockouts, defaultMode: 0440}
        - name: certs
          {{- include "credentials" (dict "secret" .Values.mosquitto.secret "Values" .Values) | nindent 10 }}
---
# ocm-bridge certs puts this name in the broker's certificate.
apiVersion: v1
kind: Service
metadata:
  name: mosquitto
  labels: {{ include "mosquitto.labels" . }}
  annotations: {{ toJson .Values.mosquitto.service.annotations }}
spec:
  type: {{ .Values.mosquitto.service.type }}
  selector: {{ include "mosquitto.labels" . }}
  ports:
    - {name: mqtts, port: 8883, targetPort: mqtts}
{{- end }}
