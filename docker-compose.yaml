# A hub, Mosquitto with mutual TLS, the bridge and three edges with the real agent.
#
#   docker compose up --build --wait
#   docker compose cp hub:/state/hub/kubeconfig .
#   export KUBECONFIG=$PWD/kubeconfig
#   kubectl apply -f examples/work.yaml
#   kubectl get managedclusters,manifestworks -A
#   docker compose cp edges:/state/edges/edge-1.kubeconfig .
#   kubectl --kubeconfig edge-1.kubeconfig get configmaps
#
# Add "--profile monitoring" before "up" for Grafana at http://127.0.0.1:3000.
# The hub and the edges forget everything when they stop. "docker compose down -v" deletes the certificates too.
name: ocm-mqtt-bridge

x-restricted: &restricted
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # An API server with OCM's kinds. It also issues the certificates of the other services.
  hub:
    <<: *restricted
    image: ocm-mqtt-bridge-demo
    build: {context: ., target: demo}
    command: [hub]
    ports: ["127.0.0.1:6443:6443"]
    tmpfs: ["/tmp:uid=65532"]
    volumes:
      - hub:/state/hub
      - ca:/state/pki
      - broker-certs:/state/pki/broker
      - bridge-certs:/state/pki/bridge
      - issuer:/state/pki/issuer
      - edge-certs:/state/pki/clusters
    healthcheck:
      test: [CMD, /bridge, status, --kubeconfig=/state/hub/kubeconfig]
      interval: 5s
      start_period: 1m

  mosquitto:
    <<: *restricted
    image: eclipse-mosquitto:2.0.22
    command: [sh, /mosquitto/config/run.sh]
    user: "65532:65532" # who owns the certificates
    ports: ["127.0.0.1:8883:8883"]
    tmpfs: ["/tmp:uid=65532"]
    volumes:
      - ./deploy/mosquitto:/mosquitto/config:ro
      - broker-certs:/mosquitto/certs:ro
    depends_on:
      hub: {condition: service_healthy}

  bridge:
    <<: *restricted
    image: ocm-mqtt-bridge
    build: {context: ., target: bridge}
    command:
      - run
      - --kubeconfig=/hub/internal.kubeconfig
      - --broker=mqtts://mosquitto:8883
      - --ca-file=/certs/ca.crt
      - --cert-file=/certs/tls.crt
      - --key-file=/certs/tls.key
      - --issuer=/issuer
      - --listen=:8080
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - hub:/hub:ro
      - bridge-certs:/certs:ro
      - issuer:/issuer:ro
    depends_on:
      hub: {condition: service_healthy, restart: true}
      mosquitto: {condition: service_started}

  # Each edge is an API server without nodes, and the agent that applies works to it.
  edges:
    <<: *restricted
    image: ocm-mqtt-bridge-demo
    pull_policy: never # built for the hub
    command: [edges]
    ports: ["127.0.0.1:6444-6446:6444-6446"]
    tmpfs: ["/tmp:uid=65532"]
    volumes:
      - edges:/state/edges
      - edge-certs:/state/pki/clusters:ro
    depends_on:
      hub: {condition: service_healthy, restart: true}
      mosquitto: {condition: service_started}

  prometheus:
    <<: *restricted
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/monitoring:/monitoring:ro

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /monitoring/dashboard.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/bridge.yaml:ro
      - ./deploy/compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/bridge.yaml:ro
      - ./deploy/monitoring:/monitoring:ro

volumes:
  hub:
  edges:
  ca:
  broker-certs:
  bridge-certs:
  issuer:
  edge-certs:
