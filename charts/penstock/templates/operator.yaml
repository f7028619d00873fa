apiVersion: apps/v1
kind: Deployment
metadata:
  name: penstock
  namespace: {{ .Release.Namespace }}
  labels: {{- include "penstock.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: penstock}
  template:
    metadata:
      labels: {{- include "penstock.labels" . | nindent 8 }}
      {{- if or .Values.podAnnotations .Values.trustedCertificates }}
      annotations:
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- with .Values.trustedCertificates }}
        penstock.dev/trusted-certificates: {{ . | toJson }}
        {{- end }}
      {{- end }}
    spec:
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: penstock}
      {{- if .Values.trustedCertificates }}
      volumes:
        - name: trusted
          downwardAPI:
            items:
              - path: trusted.crt
                fieldRef: {fieldPath: "metadata.annotations['penstock.dev/trusted-certificates']"}
      {{- end }}
      serviceAccountName: penstock
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "penstock.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - --listen=0.0.0.0:8080
            - --metrics-listen=0.0.0.0:19464
            - --log={{ .Values.log }}
            - --log-format={{ .Values.logFormat }}
            {{- range .Values.namespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
            {{- if .Values.trustedCertificates }}
            - --worker-trusted-certificates=/var/run/penstock/trusted.crt
            {{- end }}
            - {{ printf "--worker-image=%s" (include "penstock.image" .) | quote }}
            - --worker-pull-policy={{ .Values.image.pullPolicy }}
            {{- range .Values.image.pullSecrets }}
            - {{ printf "--worker-pull-secret=%s" . | quote }}
            {{- end }}
            {{- with .Values.externalUrl }}
            - {{ printf "--external-url=%s" . | quote }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          {{- if .Values.trustedCertificates }}
            - {name: SSL_CERT_FILE, value: /var/run/penstock/trusted.crt}
            - {name: SSL_CERT_DIR, value: /etc/ssl/certs}
          volumeMounts:
            - {name: trusted, mountPath: /var/run/penstock, readOnly: true}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 19464}
          readinessProbe:
            httpGet: {port: http, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {port: http, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: penstock
  namespace: {{ .Release.Namespace }}
  labels: {{- include "penstock.labels" . | nindent 4 }}
spec:
  selector: {app.kubernetes.io/name: penstock}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: penstock
  namespace: {{ .Release.Namespace }}
  labels: {{- include "penstock.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: penstock}
{{- end }}
