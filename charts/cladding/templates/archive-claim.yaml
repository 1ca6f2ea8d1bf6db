{{- with .Values.persistence }}
{{- if and .enabled (not .existingClaim) (not (include "cladding.onS3" $)) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fission-storage-pvc
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" $ | nindent 4 }}
  annotations:
    {{- include "cladding.keep" $ | nindent 4 }}
spec:
  accessModes: [{{ .accessMode }}]
  resources:
    requests:
      storage: {{ .size | quote }}
  {{- with .storageClass }}
  storageClassName: {{ ternary "" . (eq . "-") | quote }}
  {{- end }}
{{- end }}
{{- end }}
