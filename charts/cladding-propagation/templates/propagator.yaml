{{- if not .Values.propagation.namespaces }}
{{- fail "Name the namespaces that share or receive Secrets, as in --set propagation.namespaces={platform,team-a}." }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: propagator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.propagator.replicas | int }}
  selector:
    matchLabels: { svc: propagator }
  template:
    metadata:
      labels:
        {{- include "cladding.labels" . | nindent 8 }}
        svc: propagator
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
        prometheus.io/path: /metrics
    spec:
      serviceAccountName: fission-propagator
      {{- include "cladding.pod" . | nindent 6 }}
      containers:
        - name: propagator
          command: [clad, serve, propagator]
          {{- include "cladding.container" . | nindent 10 }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - { name: CLADDING_NO_TENANTS, value: "true" }
            - { name: CLADDING_PROPAGATION_NAMESPACES, value: {{ join "," .Values.propagation.namespaces | quote }} }
          ports:
            - { name: health, containerPort: 8080 }
          readinessProbe:
            httpGet: { path: /readyz, port: health }
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: health }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.propagator.resources | nindent 12 }}
