{{/* What is added to the pod of a hook. A Job with a mesh's sidecar never ends, so Istio and Linkerd are told to keep out. */}}
{{- define "cladding.hookExtra" -}}
{{- $unmeshed := dict
  "podLabels" (dict "sidecar.istio.io/inject" "false")
  "podAnnotations" (dict "linkerd.io/inject" "disabled" "sidecar.istio.io/inject" "false")
}}
{{- include "cladding.extra" (list $unmeshed .Values.hooks) }}
{{- end }}

{{- define "cladding.hookMetadata" -}}
{{- $extra := include "cladding.hookExtra" . | fromJson -}}
labels:
  {{- mergeOverwrite $extra.podLabels (include "cladding.labels" . | fromYaml) | toYaml | nindent 2 }}
annotations:
  {{- toYaml $extra.podAnnotations | nindent 2 }}
{{- end }}
