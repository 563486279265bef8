# Prometheus alert rules. Each runbook_url is a path in the bridge's repository.
groups:
  - name: ocm-bridge
    rules:
      - alert: BridgeDown
        expr: max by (namespace, job) (ocm_bridge_leader) == 0 or absent(ocm_bridge_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of the bridge is active.
          runbook_url: docs/operate.md#bridgedown
      - alert: BridgeBrokerDown
        expr: min without (connection) (ocm_bridge_broker_connected) == 0 and ocm_bridge_leader == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The bridge is not connected to the broker.
          runbook_url: docs/operate.md#bridgebrokerdown
      - alert: BridgeBacklogOld
        expr: ocm_bridge_queue_oldest_seconds > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The oldest item in the queue {{ $labels.queue }} has waited {{ $value | humanizeDuration }}.
          runbook_url: docs/operate.md#bridgebacklogold
      - alert: BridgeDeletesStuck
        expr: ocm_bridge_stuck_deletes > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Deleted works that their edge has not confirmed: {{ $value }}."
          runbook_url: docs/operate.md#bridgedeletesstuck
      - alert: BridgeWorksRefused
        expr: ocm_bridge_works{state="refused"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Works that cannot be sent: {{ $value }}."
          runbook_url: docs/operate.md#bridgeworksrefused
      - alert: BridgeRemovalHeld
        expr: ocm_bridge_removals_held > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Removals of a template from a cluster that wait for approval: {{ $value }}. ocm-bridge status says why."
          runbook_url: docs/operate.md#bridgeremovalheld
      - alert: BridgeRolloutStopped
        expr: ocm_bridge_rollout_phase{phase=~"Stopped|Refused"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The rollout of {{ $labels.template }} is {{ $labels.phase }}. ocm-bridge rollout status says why."
          runbook_url: docs/operate.md#bridgerolloutstopped
      - alert: BridgeEventsRefused
        expr: sum without (kind, direction) (rate(ocm_bridge_events_total{direction="in", outcome!="ok"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The bridge keeps refusing events as {{ $labels.outcome }}.
          runbook_url: docs/operate.md#bridgeeventsrefused
      - alert: BridgeClustersOffline
        expr: ocm_bridge_clusters{state="offline"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Accepted clusters that are offline: {{ $value }}."
          runbook_url: docs/operate.md#bridgeclustersoffline
      - alert: BridgeEdgeCertificatesExpiring
        expr: ocm_bridge_edge_certificates{state=~"expiring|expired"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Edges that have not renewed, and whose certificate is {{ $labels.state }}: {{ $value }}."
          runbook_url: docs/operate.md#bridgeedgecertificatesexpiring
      - alert: BridgeCertificateExpiring
        expr: min by (namespace, job, certificate) (ocm_bridge_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.certificate }} certificate has less than 30 days left.
          runbook_url: docs/operate.md#bridgecertificateexpiring
