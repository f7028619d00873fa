apiVersion: v1
kind: ServiceAccount
metadata:
  name: penstock
  namespace: {{ .Release.Namespace }}
  labels: {{- include "penstock.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: penstock
  labels: {{- include "penstock.labels" . | nindent 4 }}
rules:
  - apiGroups: [penstock.dev]
    resources: [servicepackages, partitionedservices]
    verbs: [list, watch]
  - apiGroups: [penstock.dev]
    resources: [circuits]
    # Taking the owner off a default Circuit needs both patch and delete.
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [penstock.dev]
    resources: [activations]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [penstock.dev]
    resources: [packagerollouts]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [penstock.dev]
    resources: [commands]
    verbs: [list, watch, patch, delete]
  - apiGroups: [penstock.dev]
    resources: [servicepackages/status, partitionedservices/status, circuits/status, activations/status, commands/status]
    verbs: [update, patch]
  - apiGroups: [""]
    resources: [pods, serviceaccounts, services]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch, create, patch, delete]
  # It reads the Secrets that services and circuits name, and can grant workers only what it has itself.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  {{- if .Values.workloadIdentity.enabled }}
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
  {{- end }}
{{- range .Values.namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: penstock-operator
  namespace: {{ . | quote }}
  labels: {{- include "penstock.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: penstock}
subjects:
  - {kind: ServiceAccount, name: penstock, namespace: {{ $.Release.Namespace | quote }} }
{{- else }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: penstock
  labels: {{- include "penstock.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: penstock}
subjects:
  - {kind: ServiceAccount, name: penstock, namespace: {{ .Release.Namespace | quote }} }
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: penstock-nodes
  labels: {{- include "penstock.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: penstock-nodes
  labels: {{- include "penstock.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: penstock-nodes}
subjects:
  - {kind: ServiceAccount, name: penstock, namespace: {{ .Release.Namespace | quote }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: penstock
  namespace: {{ .Release.Namespace }}
  labels: {{- include "penstock.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, patch]
  # The key that signs links. Creating cannot be limited by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [penstock-link-key]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: penstock
  namespace: {{ .Release.Namespace }}
  labels: {{- include "penstock.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: penstock}
subjects:
  - {kind: ServiceAccount, name: penstock, namespace: {{ .Release.Namespace | quote }} }
