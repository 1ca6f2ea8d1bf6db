{{- if not .Values.propagation.namespaces }}
{{- fail "List the namespaces that share or receive Secrets, for example with --set propagation.namespaces={platform,team-a}." }}
{{- end }}
{{- $extra := include "cladding.extra" (list .Values .Values.propagator) | fromJson }}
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
        {{- mergeOverwrite $extra.podLabels (include "cladding.labels" . | fromYaml) (dict "svc" "propagator") | toYaml | nindent 8 }}
      annotations:
        {{- mergeOverwrite (include "cladding.scrape" . | fromYaml) $extra.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: fission-propagator
      {{- include "cladding.pod" . | nindent 6 }}
      containers:
        - name: propagator
          command: [clad, serve, propagator]
          {{- include "cladding.container" . | nindent 10 }}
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
      {{- include "cladding.envAndVolumes" (list (include "cladding.propagatorEnv" .) $extra) | nindent 6 }}

{{- define "cladding.propagatorEnv" -}}
- name: POD_NAME
  valueFrom:
    fieldRef: { fieldPath: metadata.name }
- { name: CLADDING_NO_TENANTS, value: "true" }
- { name: CLADDING_PROPAGATION_NAMESPACES, value: {{ join "," .Values.propagation.namespaces | quote }} }
{{- end }}
