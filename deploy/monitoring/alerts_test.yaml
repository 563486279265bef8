# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a failover is quiet, but no leader or no replica is not
    interval: 1m
    input_series:
      - series: ocm_bridge_leader{job="b", instance="1"}
        values: 1 1 0x18 stale
      - series: ocm_bridge_leader{job="b", instance="2"}
        values: 0 0 0 1x6 0x10 stale
    alert_rule_test:
      - {alertname: BridgeDown, eval_time: 4m, exp_alerts: []}
      - alertname: BridgeDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, job: b}
            exp_annotations:
              summary: "No replica of the bridge is active."
              runbook_url: docs/operate.md#bridgedown
      - alertname: BridgeDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No replica of the bridge is active."
              runbook_url: docs/operate.md#bridgedown
  - name: only the leader must be connected
    interval: 1m
    input_series:
      - series: ocm_bridge_leader{instance="1"}
        values: 1x20
      - series: ocm_bridge_leader{instance="2"}
        values: 0x20
      - series: ocm_bridge_broker_connected{instance="1", connection="works_in"}
        values: 1x9 0x10
      - series: ocm_bridge_broker_connected{instance="1", connection="works_out"}
        values: 1x20
      - series: ocm_bridge_broker_connected{instance="2", connection="works_in"}
        values: 0x20
    alert_rule_test:
      - {alertname: BridgeBrokerDown, eval_time: 11m, exp_alerts: []}
      - alertname: BridgeBrokerDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "1"}
            exp_annotations:
              summary: "The bridge is not connected to the broker."
              runbook_url: docs/operate.md#bridgebrokerdown
  - name: a burst drains, and a backlog does not
    interval: 1m
    input_series:
      - series: ocm_bridge_queue_oldest_seconds{queue="status"}
        values: 0 200 200 0 0 300x10
    alert_rule_test:
      - {alertname: BridgeBacklogOld, eval_time: 6m, exp_alerts: []}
      - alertname: BridgeBacklogOld
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, queue: status}
            exp_annotations:
              summary: "The oldest item in the queue status has waited 5m 0s."
              runbook_url: docs/operate.md#bridgebacklogold
  - name: stuck deletes, refused works and offline clusters that last
    interval: 1m
    input_series:
      - series: ocm_bridge_stuck_deletes
        values: 2x20
      - series: ocm_bridge_works{state="refused"}
        values: 3x20
      - series: ocm_bridge_works{state="delivered"}
        values: 9x20
      - series: ocm_bridge_clusters{state="offline"}
        values: 4x20
      - series: ocm_bridge_clusters{state="connected"}
        values: 9x20
    alert_rule_test:
      - {alertname: BridgeDeletesStuck, eval_time: 9m, exp_alerts: []}
      - {alertname: BridgeWorksRefused, eval_time: 9m, exp_alerts: []}
      - {alertname: BridgeClustersOffline, eval_time: 14m, exp_alerts: []}
      - alertname: BridgeDeletesStuck
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Deleted works that their edge has not confirmed: 2."
              runbook_url: docs/operate.md#bridgedeletesstuck
      - alertname: BridgeWorksRefused
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, state: refused}
            exp_annotations:
              summary: "Works that cannot be sent: 3."
              runbook_url: docs/operate.md#bridgeworksrefused
      - alertname: BridgeClustersOffline
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, state: offline}
            exp_annotations:
              summary: "Accepted clusters that are offline: 4."
              runbook_url: docs/operate.md#bridgeclustersoffline
  - name: one refused event is quiet, and a steady trickle is not
    interval: 1m
    input_series:
      - series: ocm_bridge_events_total{kind="work", direction="in", outcome="ok"}
        values: 0+100x30
      - series: ocm_bridge_events_total{kind="work", direction="out", outcome="no_subscriber"}
        values: 0+5x30
      - series: ocm_bridge_events_total{kind="work", direction="in", outcome="not_served"}
        values: 0 1x30
      - series: ocm_bridge_events_total{kind="work", direction="in", outcome="malformed"}
        values: 0+1x30
    alert_rule_test:
      - {alertname: BridgeEventsRefused, eval_time: 10m, exp_alerts: []}
      - alertname: BridgeEventsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, outcome: malformed}
            exp_annotations:
              summary: "The bridge keeps refusing events as malformed."
              runbook_url: docs/operate.md#bridgeeventsrefused
  - name: a certificate enters its last 30 days after 10 minutes
    interval: 1m
    input_series:
      - series: ocm_bridge_certificate_expiry_timestamp_seconds{certificate="client"}
        values: 2592600x30
      - series: ocm_bridge_certificate_expiry_timestamp_seconds{certificate="ca"}
        values: 99999999x30
    alert_rule_test:
      - {alertname: BridgeCertificateExpiring, eval_time: 15m, exp_alerts: []}
      - alertname: BridgeCertificateExpiring
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, certificate: client}
            exp_annotations:
              summary: "The client certificate has less than 30 days left."
              runbook_url: docs/operate.md#bridgecertificateexpiring
  - name: a stopped rollout fires, and a paused one does not
    interval: 1m
    input_series:
      - series: ocm_bridge_rollout_phase{template="shop/web", phase="Stopped"}
        values: 1 1 1
      - series: ocm_bridge_rollout_phase{template="shop/till", phase="Paused"}
        values: 1 1 1
    alert_rule_test:
      - alertname: BridgeRolloutStopped
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, template: shop/web, phase: Stopped}
            exp_annotations:
              summary: "The rollout of shop/web is Stopped. ocm-bridge rollout status says why."
              runbook_url: docs/operate.md#bridgerolloutstopped
  - name: a held removal fires until it is approved or undone
    interval: 1m
    input_series:
      - series: ocm_bridge_removals_held
        values: 0 40 40 40 0
    alert_rule_test:
      - {alertname: BridgeRemovalHeld, eval_time: 1m, exp_alerts: []}
      - alertname: BridgeRemovalHeld
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Removals of a template from a cluster that wait for approval: 40. ocm-bridge status says why."
              runbook_url: docs/operate.md#bridgeremovalheld
      - {alertname: BridgeRemovalHeld, eval_time: 4m, exp_alerts: []}
  - name: an edge that has not renewed fires, and one that does not report does not
    interval: 1m
    input_series:
      - series: ocm_bridge_edge_certificates{state="expiring"}
        values: 2x20
      - series: ocm_bridge_edge_certificates{state="unknown"}
        values: 9x20
    alert_rule_test:
      - alertname: BridgeEdgeCertificatesExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, state: expiring}
            exp_annotations:
              summary: "Edges that have not renewed, and whose certificate is expiring: 2."
              runbook_url: docs/operate.md#bridgeedgecertificatesexpiring
