apiVersion: v2
name: ocm-bridge
description: Connects an Open Cluster Management hub to edge clusters over MQTT
version: 0.1.0
