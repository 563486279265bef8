# Built from the Dockerfile and pushed by you: see docs/install.md.
image: ocm-bridge:dev
imagePullSecrets: []

# This release serves the ManagedClusters that are labelled with this source id.
sourceID: hub
# The chart creates these namespaces if they are missing, and never deletes them.
templateNamespaces: [bridge-templates]
profileNamespace: bridge-inventory
# Further flags of ocm-bridge run, such as --log-level=debug.
extraArgs: []

# One is active, and the others stand by.
replicas: 2
# Memory grows with the works served, so there is no limit that fits every fleet.
resources:
  requests: {cpu: 100m, memory: 256Mi}
nodeSelector: {}
tolerations: []

broker:
  # Your own broker, with mosquitto.enabled=false.
  url: ""
  username: ""
  # The Secret with the bridge's credentials, and its keys. An empty key is not used.
  secret: bridge-tls
  keys: {ca: ca.crt, cert: tls.crt, key: tls.key, password: ""}

issuer:
  # The Secret with the CA that renews edges and serves tokens. Empty turns both off.
  secret: issuer-tls
  edgeLifetime: 720h

# Has cert-manager make and renew the certificates of the bridge and Mosquitto: see docs/security.md.
certManager:
  issuerRef: {}
  hosts: []

mosquitto:
  enabled: true
  image: eclipse-mosquitto:2.0.22
  # The Secret with ca.crt, tls.crt and tls.key.
  secret: broker-tls
  # Clusters to deny every topic, besides those of ocm-bridge revoke.
  revoked: []
  service:
    type: ClusterIP
    annotations: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}

# Needs the Prometheus operator.
serviceMonitor:
  enabled: false
  labels: {}
