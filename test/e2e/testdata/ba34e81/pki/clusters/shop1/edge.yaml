# Connects the cluster shop1 to mqtt.example.com:8883. This file holds its private key.
# Deleting these objects stops the agents and leaves the workloads running.
apiVersion: v1
kind: Namespace
metadata:
  name: ocm-bridge-agent
---
apiVersion: v1
kind: Secret
metadata: {name: broker, namespace: ocm-bridge-agent}
data:
  ca.crt: "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJ4VENDQVdxZ0F3SUJBZ0lJUGRCYzBVd1h1Nkl3Q2dZSUtvWkl6ajBFQXdJd0xqRXNNQ29HQTFVRUF4TWoKYjJOdExXMXhkSFF0WW5KcFpHZGxJRU5CSUdWaU9HRTJabUZtTURnM1pqUTBOamN3SGhjTk1qY3dNVEF5TVRZMQpNRFF3V2hjTk16WXhNak13TVRjMU1EUXdXakF1TVN3d0tnWURWUVFERXlOdlkyMHRiWEYwZEMxaWNtbGtaMlVnClEwRWdaV0k0WVRabVlXWXdPRGRtTkRRMk56QlpNQk1HQnlxR1NNNDlBZ0VHQ0NxR1NNNDlBd0VIQTBJQUJJTngKRURyNHdTTUp4SGNMYWgzQnYzVWR6TG5ZOXNJcVQxYS9waGZoTWhyMTBPMFhWb1l1ZDFyeU9rNncyT1RYekF1NQpQcCswbEQ3NlN4cjhZVE92VTU2amNqQndNQTRHQTFVZER3RUIvd1FFQXdJQ3BEQVBCZ05WSFJNQkFmOEVCVEFECkFRSC9NQjBHQTFVZERnUVdCQlRnKzhxeHZLOFVJVERubzdObHo4bGZINEtwb3pBdUJnTlZIUkVFSnpBbGdpTnYKWTIwdGJYRjBkQzFpY21sa1oyVWdRMEVnWldJNFlUWm1ZV1l3T0RkbU5EUTJOekFLQmdncWhrak9QUVFEQWdOSgpBREJHQWlFQTR1ODhFanJONG5aRzk1QWNsUEplQXZtMkpXYnpwV2JuTmEwZDhTZkE2dHNDSVFDZmd5UHVtZmN5CnNlV21HUmNtR2lDbGtURWVjQWxudktpck5RYWxrWThIUlE9PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg=="
  client-id: "c2hvcDEtd29yay04MjkwM2EwY2UxMWU1NjcwNWY1YTQ5ZGQxMWE5NDA2Zg=="
  mqtt.yaml: "YnJva2VySG9zdDogbXF0dC5leGFtcGxlLmNvbTo4ODgzCmNhRmlsZTogL2V0Yy9icm9rZXIvY2EuY3J0CmNsaWVudENlcnRGaWxlOiAvZXRjL2Jyb2tlci90bHMuY3J0CmNsaWVudEtleUZpbGU6IC9ldGMvYnJva2VyL3Rscy5rZXkKdG9waWNzOgogICAgc291cmNlRXZlbnRzOiBzb3VyY2VzL3JlbGVhc2VkL2NsdXN0ZXJzL3Nob3AxL3NvdXJjZWV2ZW50cwogICAgYWdlbnRFdmVudHM6IHNvdXJjZXMvcmVsZWFzZWQvY2x1c3RlcnMvc2hvcDEvYWdlbnRldmVudHMK"
  tls.crt: "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJsekNDQVR5Z0F3SUJBZ0lVTk4yaU1DL2dDVXlldG9oOXdEOWhLU3pQcTcwd0NnWUlLb1pJemowRUF3SXcKTGpFc01Db0dBMVVFQXhNamIyTnRMVzF4ZEhRdFluSnBaR2RsSUVOQklHVmlPR0UyWm1GbU1EZzNaalEwTmpjdwpIaGNOTWpjd01UQXlNVFkxTURRd1doY05NamN3TVRBeU1UYzFNRFF4V2pBUU1RNHdEQVlEVlFRREV3VnphRzl3Ck1UQlpNQk1HQnlxR1NNNDlBZ0VHQ0NxR1NNNDlBd0VIQTBJQUJLa1Z3d2tTbUNCeXA0bDJPUzBudUM1Nm9oUTIKc2hSS3I0djN6dHV0UlcxTlJMM3pha0ErUndYMmJxeVEwNDZwYXZFYkNEeWR2aDl4NzFub09LN3pHSVNqVmpCVQpNQTRHQTFVZER3RUIvd1FFQXdJSGdEQVRCZ05WSFNVRUREQUtCZ2dyQmdFRkJRY0RBakFNQmdOVkhSTUJBZjhFCkFqQUFNQjhHQTFVZEl3UVlNQmFBRk9EN3lyRzhyeFFoTU9lanMyWFB5VjhmZ3Ftak1Bb0dDQ3FHU000OUJBTUMKQTBrQU1FWUNJUUM5VkhlMFBZQkgxVE9XOUNUUWk4NStqOW1GeUZjblJlQWFQQmFIVHNNWkxBSWhBT0RSRVhSVApZUlN6UnNWaytqNEo2YkVMS25lUjZUcERUbkRodFdPamhCWVkKLS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQo="
  tls.key: "LS0tLS1CRUdJTiBFQyBQUklWQVRFIEtFWS0tLS0tCk1IY0NBUUVFSUdCVFBTMmtOQy9sd09naWZ4dC9LZzk2RUR0K09ZNklRdlB0aklzVFEvREhvQW9HQ0NxR1NNNDkKQXdFSG9VUURRZ0FFcVJYRENSS1lJSEtuaVhZNUxTZTRMbnFpRkRheUZFcXZpL2ZPMjYxRmJVMUV2Zk5xUUQ1SApCZlp1ckpEVGpxbHE4UnNJUEoyK0gzSHZXZWc0cnZNWWhBPT0KLS0tLS1FTkQgRUMgUFJJVkFURSBLRVktLS0tLQo="
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: bridge-agent, namespace: ocm-bridge-agent}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ocm-bridge-agent:report
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [clusterclaims]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  - nonResourceURLs: [/livez, /version]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ocm-bridge-agent:report
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "ocm-bridge-agent:report"}
subjects:
  - {kind: ServiceAccount, name: bridge-agent, namespace: ocm-bridge-agent}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: bridge-agent, namespace: ocm-bridge-agent}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: bridge-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bridge-agent}
    spec:
      serviceAccountName: bridge-agent
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: broker
          secret: {secretName: broker, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
      containers:
        - name: bridge-agent
          image: "registry.example.com/ocm-bridge:1"
          args:
            - agent
            - --cluster-name=shop1
            - --mqtt-config=/etc/broker/mqtt.yaml
            - --listen=:8080
          livenessProbe:
            httpGet: {path: /healthz, port: 8080}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: 8080}
          resources:
            requests: {cpu: 5m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: broker, mountPath: /etc/broker, readOnly: true}
            - {name: tmp, mountPath: /tmp}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: work-agent, namespace: ocm-bridge-agent}
---
# What the work agent needs for itself, whatever it applies.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ocm-bridge-agent:work
rules:
  - apiGroups: [work.open-cluster-management.io]
    resources: [appliedmanifestworks, appliedmanifestworks/status, appliedmanifestworks/finalizers]
    verbs: [get, list, watch, create, update, patch, delete]
  # For prepare-edge.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [create]
  # For works that name an executor.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # For its health and metrics server.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ocm-bridge-agent:work
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "ocm-bridge-agent:work"}
subjects:
  - {kind: ServiceAccount, name: work-agent, namespace: ocm-bridge-agent}
---
# What works may do on this cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ocm-bridge-agent:apply
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "edit"}
subjects:
  - {kind: ServiceAccount, name: work-agent, namespace: ocm-bridge-agent}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: work-agent, namespace: ocm-bridge-agent}
spec:
  # Two pods would share a client id, and keep disconnecting each other.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: work-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: work-agent}
    spec:
      serviceAccountName: work-agent
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: broker
          secret: {secretName: broker, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
      initContainers:
        # The AppliedManifestWork CRD is not in this file, because deleting it deletes every workload.
        - name: prepare-edge
          image: "registry.example.com/ocm-bridge:1"
          args: [prepare-edge]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: broker, mountPath: /etc/broker, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: work-agent
          image: "quay.io/open-cluster-management/work:v1.3.1"
          command: [/work]
          args:
            - agent
            - --spoke-cluster-name=shop1
            - --namespace=ocm-bridge-agent
            - --workload-source-driver=mqtt
            - --workload-source-config=/etc/broker/mqtt.yaml
            # Also its MQTT client id. Whoever knows that can take over its connection.
            - --cloudevents-client-id=$(CLIENT_ID)
            # The agent looks after only the applied works that carry this id.
            - --agent-id=ocm-mqtt-bridge
            # 100 years means never. By default it deletes all workloads an hour after a start that the hub missed.
            - --appliedmanifestwork-eviction-grace-period=876000h
            # It follows a renewed certificate, but reads the CA bundle only at start.
            - --terminate-on-files=/etc/broker/ca.crt
            - --disable-leader-election
            - --listen=0.0.0.0:8443
          env:
            - name: CLIENT_ID
              valueFrom:
                secretKeyRef: {name: broker, key: client-id}
          startupProbe:
            httpGet: {path: /healthz, port: 8443, scheme: HTTPS}
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: 8443, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: broker, mountPath: /etc/broker, readOnly: true}
            - {name: tmp, mountPath: /tmp}
