{{- if and .Values.router.autoscaling.enabled (not .Values.router.deployAsDaemonSet) }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: router
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" . | nindent 4 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: router }
  {{- with .Values.router.autoscaling }}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: {{ .targetCPUUtilizationPercentage }} }
  {{- end }}
{{- end }}
