apiVersion: 1
providers:
  - name: ocm-mqtt-bridge
    options: {path: /monitoring}
