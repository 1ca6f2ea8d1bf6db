{{- /* Objects that cannot be recreated. Helm still deletes them, unless they have a keep policy. */}}
{{- if .Values.createNamespace }}
{{- range list .Values.functionNamespace .Values.builderNamespace | compact | uniq }}
---
apiVersion: v1
kind: Namespace
metadata: { name: {{ . }}, labels: { {{ include "chart" $ }} } }
{{- end }}
{{- end }}

{{- with .Values.persistence }}
{{- if and .enabled (not .existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: fission-storage-pvc, labels: { {{ include "chart" $ }} } }
spec:
  accessModes: [{{ .accessMode }}]
  resources: { requests: { storage: {{ .size }} } }
  {{- with .storageClass }}
  storageClassName: {{ . }}
  {{- end }}
{{- end }}
{{- end }}

{{- if .Values.internalAuth.enabled }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace "fission-internal-auth" | dig "data" "secret" "" }}
{{- $master := .Values.internalAuth.secret | b64enc | default $stored | default (randAlphaNum 32 | b64enc) }}
{{- $copies := eq (include "mode" .) "dynamic" | ternary list (include "namespaces" . | splitList ",") }}
{{- range prepend $copies .Release.Namespace | uniq }}
---
apiVersion: v1
kind: Secret
metadata: { name: fission-internal-auth, namespace: {{ . }}, labels: { {{ include "chart" $ }} } }
data:
  secret: {{ $master }}
  {{- with $.Values.internalAuth.oldSecret }}
  oldSecret: {{ b64enc . }}
  {{- end }}
{{- end }}
{{- end }}
