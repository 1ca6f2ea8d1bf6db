{{- /* This Secret is rendered only if the values contain the master key. Otherwise it would erase the generated key. */ -}}
{{- with .Values.internalAuth }}
{{- if and .enabled .secret }}
apiVersion: v1
kind: Secret
metadata:
  name: fission-internal-auth
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" $ | nindent 4 }}
  annotations:
    {{- include "cladding.keep" $ | nindent 4 }}
data:
  secret: {{ .secret | b64enc | quote }}
  {{- with .oldSecret }}
  oldSecret: {{ . | b64enc | quote }}
  {{- end }}
{{- end }}
{{- end }}
