{{/* Returns the `env` list of a component's container, without the user's extraEnv. */}}
{{- define "cladding.componentEnv" -}}
{{- $root := .root }}
{{- $name := .name }}
{{- $s3 := .s3 }}
{{- $tracing := .tracing }}
{{- $unsigned := .unsigned }}
- name: POD_NAME
  valueFrom:
    fieldRef: { fieldPath: metadata.name }
# Otherwise glibc keeps free memory for each of Node's helper threads.
- { name: MALLOC_ARENA_MAX, value: "1" }
{{- if eq $name "storagesvc" }}
- { name: NODE_OPTIONS, value: --max-semi-space-size=1 }
{{- else if not (has $name (list "router" "statestore")) }}
# These components are mostly idle. To save memory, V8 gets a small young generation and one helper thread, and glibc
# returns freed memory to the system immediately.
- { name: NODE_OPTIONS, value: --max-semi-space-size=1 --v8-pool-size=1 }
- { name: MALLOC_TRIM_THRESHOLD_, value: "0" }
- { name: MALLOC_TOP_PAD_, value: "0" }
{{- end }}
{{- range list "common" $name }}
{{- with include (print "cladding.settings." .) $root | fromYaml }}
{{- include "cladding.env" . | trim | nindent 0 }}
{{- end }}
{{- end }}
{{- if eq $root.Values.tenancy.mode "static" }}
- name: CLADDING_UPGRADE_GRANTS
  valueFrom:
    configMapKeyRef: { name: cladding-upgrade-grants, key: grants, optional: true }
{{- end }}
{{- if and (include "cladding.takeover" $root) (eq $name "executor") (ne $root.Values.tenancy.mode "static") }}
- name: CLADDING_READ_AS
  value: system:serviceaccount:{{ $root.Release.Namespace }}:cladding-executor-reader
{{- end }}
{{- if $tracing }}
{{- include "cladding.settings.tracing" $root | fromYaml | include "cladding.env" | trim | nindent 0 }}
{{- end }}
{{- if or $tracing.existingSecret $tracing.otlpHeaders }}
- name: OTEL_EXPORTER_OTLP_HEADERS
  valueFrom:
    secretKeyRef: { name: {{ $tracing.existingSecret | default "otlp-headers" | quote }}, key: otlpHeaders }
{{- end }}
{{- $store := include "cladding.store" $root | fromJson }}
{{- if and (eq $name "statestore") $store.isExternal }}
- name: CLADDING_STATESTORE_DSN
  valueFrom:
    secretKeyRef: { name: {{ $store.external.existingSecret | default "statestore-dsn" | quote }}, key: dsn }
{{- end }}
{{- with $unsigned }}
{{- include "cladding.env" . | trim | nindent 0 }}
{{- end }}
{{- if or $s3.existingSecret $s3.accessKeyId }}
{{- range $variable, $entry := dict "STORAGE_S3_ACCESS_KEY_ID" "accessKeyId" "STORAGE_S3_SECRET_ACCESS_KEY" "secretAccessKey" }}
- name: {{ $variable }}
  valueFrom:
    secretKeyRef: { name: {{ $s3.existingSecret | default "storagesvc-s3" | quote }}, key: {{ $entry }} }
{{- end }}
{{- end }}
{{- end }}
