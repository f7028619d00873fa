apiVersion: v2
name: penstock
description: An operator for partitioned services that process Azure Event Hubs streams
type: application
version: 0.1.0
appVersion: 0.1.0
# Code packages run as native sidecars.
kubeVersion: ">=1.29.0-0"
