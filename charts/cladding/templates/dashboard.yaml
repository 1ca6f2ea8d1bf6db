{{- if .Values.grafana.dashboards.enable }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: cladding-dashboard
  namespace: {{ .Values.grafana.namespace | default .Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  cladding.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
