{{- /* The volume of the state store, or the address of its database. */}}
{{- $store := include "cladding.store" . | fromJson }}
{{- if $store.createsClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $store.claim }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" . | nindent 4 }}
  annotations:
    {{- include "cladding.keep" . | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: {{ $store.embedded.storageSize | default "10Gi" | quote }}
  {{- with $store.embedded.storageClassName | default .Values.persistence.storageClass }}
  storageClassName: {{ ternary "" . (eq . "-") | quote }}
  {{- end }}
{{- end }}
{{- if and $store.enabled $store.isExternal (not $store.external.existingSecret) }}
apiVersion: v1
kind: Secret
metadata:
  name: statestore-dsn
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" . | nindent 4 }}
data:
  dsn: {{ $store.external.dsn | default "" | b64enc | quote }}
{{- end }}
