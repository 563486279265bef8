global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [/monitoring/alerts.yaml]
scrape_configs:
  - job_name: ocm-mqtt-bridge
    static_configs:
      - targets: ["bridge:8080"]
