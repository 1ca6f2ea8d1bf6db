{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: cladding
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" . | fromYaml | merge (deepCopy (.Values.prometheusRule.labels | default dict)) | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
