# Roles for people, to bind in a namespace. They also extend Kubernetes' own view, edit and admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: penstock-view
  labels:
    {{- include "penstock.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [penstock.dev]
    resources: [servicepackages, partitionedservices, circuits, activations, packagerollouts]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: penstock-on-call
  labels:
    {{- include "penstock.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [penstock.dev]
    resources: [servicepackages, partitionedservices, circuits, activations, packagerollouts]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods, pods/log]
    verbs: [get, list]
  - apiGroups: [penstock.dev]
    resources: [circuits/status]
    verbs: [patch]
  # Their answers hold the bodies of events.
  - apiGroups: [penstock.dev]
    resources: [commands]
    verbs: [create, get, list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: penstock-edit
  labels:
    {{- include "penstock.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [penstock.dev]
    resources: [servicepackages, partitionedservices, partitionedservices/scale, circuits]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [penstock.dev]
    resources: [activations, packagerollouts]
    verbs: [get, list, watch]
  - apiGroups: [penstock.dev]
    resources: [activations/status]
    verbs: [patch]
