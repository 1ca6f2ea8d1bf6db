{{/*
Returns the additions to a hook Job's pod, as JSON. By default they turn off sidecar injection in Istio and Linkerd,
because a Job never completes while a sidecar is running.
*/}}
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
