{{- /* Secrets for the keys that are set in the values. Fewer people can read a Secret than can read a pod's spec. */ -}}
{{- $secrets := dict }}
{{- if and (include "cladding.onS3" .) (.Values.persistence.s3).accessKeyId }}
{{- $_ := set $secrets "storagesvc-s3" (pick .Values.persistence.s3 "accessKeyId" "secretAccessKey") }}
{{- end }}
{{- if and .Values.authentication.enabled .Values.authentication.jwtSigningKey }}
{{- $_ := set $secrets "router-signing-key" (pick .Values.authentication "jwtSigningKey") }}
{{- end }}
{{- if and .Values.openTelemetry.otlpCollectorEndpoint .Values.openTelemetry.otlpHeaders }}
{{- $_ := set $secrets "otlp-headers" (pick .Values.openTelemetry "otlpHeaders") }}
{{- end }}
{{- range $name, $entries := $secrets }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" $ | nindent 4 }}
data:
  {{- range $entry, $value := $entries }}
  {{ $entry }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
