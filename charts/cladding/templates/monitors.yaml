{{- /* Renders a ServiceMonitor or a PodMonitor, but never both, because each pod would then be scraped twice. */}}
{{- $byService := .Values.serviceMonitor.enabled }}
{{- $monitor := empty $byService | ternary .Values.podMonitor .Values.serviceMonitor }}
{{- $pods := pick (include "cladding.labels" . | fromYaml) "app.kubernetes.io/name" "app.kubernetes.io/instance" }}
{{- if $byService }}
apiVersion: v1
kind: Service
metadata:
  name: cladding-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" . | nindent 4 }}
    svc: cladding-metrics
spec:
  clusterIP: None
  selector:
    {{- toYaml $pods | nindent 4 }}
  ports:
    - { name: health, port: 8080, targetPort: health }
{{- end }}
{{- if $monitor.enabled }}
{{- $kind := empty $byService | ternary "PodMonitor" "ServiceMonitor" }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ $kind }}
metadata:
  name: cladding
  namespace: {{ $monitor.namespace | default .Release.Namespace | quote }}
  labels:
    {{- $given := get $monitor (printf "additional%sLabels" $kind) | default dict | deepCopy }}
    {{- include "cladding.labels" . | fromYaml | merge $given | toYaml | nindent 4 }}
spec:
  namespaceSelector:
    matchNames: [{{ .Release.Namespace | quote }}]
  selector:
    matchLabels:
      {{- empty $byService | ternary $pods (dict "svc" "cladding-metrics") | toYaml | nindent 6 }}
  {{ empty $byService | ternary "podMetricsEndpoints" "endpoints" }}:
    # honorLabels keeps the `service` and `namespace` labels that some of Cladding's series have.
    - port: health
      honorLabels: true
      authorization:
        credentials: { name: cladding-metrics, key: token }
{{- end }}
