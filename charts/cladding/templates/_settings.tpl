{{/* Each component's own environment, as YAML. A setting goes only where it is read, so changing it restarts no more. */}}

{{/* Given the root and a name. An upgrade with --reuse-values may have no tenancy.defaults at all. */}}
{{- define "cladding.tenantDefault" -}}
{{ get ((first .).Values.tenancy.defaults | default dict) (last .) | default dict | toJson | quote }}
{{- end }}

{{- define "cladding.settings.namespaces" -}}
FISSION_DEFAULT_NAMESPACE: {{ .Values.defaultNamespace | quote }}
FISSION_RESOURCE_NAMESPACES: {{ join "," .Values.additionalFissionNamespaces | quote }}
{{- with .Values.functionNamespace }}
FISSION_FUNCTION_NAMESPACE: {{ quote . }}
{{- end }}
{{- with .Values.builderNamespace }}
FISSION_BUILDER_NAMESPACE: {{ quote . }}
{{- end }}
{{- end }}

{{- define "cladding.settings.common" -}}
FISSION_TENANCY_MODE: {{ .Values.tenancy.mode }}
CLADDING_DEFAULT_BUDGET: {{ include "cladding.tenantDefault" (list . "budget") }}
CLADDING_INTERNAL_AUTH: {{ .Values.internalAuth.enabled }}
{{- if eq .Values.tenancy.mode "static" }}
{{ include "cladding.settings.namespaces" . }}
{{- end }}
{{- end }}

{{- define "cladding.settings.router" -}}
CLADDING_ROUTER_SHOW_CAUSES: {{ ternary "on-request" "never" .Values.debugEnv }}
CLADDING_ROUTER_LINGER: {{ .Values.router.lingerSeconds | int }}s
GRACEFUL_SHUTDOWN_TIMEOUT: {{ .Values.router.drainSeconds | int }}s
{{- end }}

{{- define "cladding.settings.executor" -}}
FETCHER_IMAGE: {{ include "cladding.image" . | quote }}
FETCHER_IMAGE_PULL_POLICY: {{ .Values.pullPolicy }}
RUNTIME_IMAGE_PULL_POLICY: {{ .Values.pullPolicy }}
{{- with .Values.fetcher.resource }}
FETCHER_MINCPU: {{ .cpu.requests | default "" | quote }}
FETCHER_MAXCPU: {{ .cpu.limits | default "" | quote }}
FETCHER_MINMEM: {{ .mem.requests | default "" | quote }}
FETCHER_MAXMEM: {{ .mem.limits | default "" | quote }}
{{- end }}
{{- end }}

{{- define "cladding.settings.tenantcontroller" -}}
CLADDING_REQUIRE_NAMESPACE_LABEL: {{ .Values.tenancy.requireNamespaceLabel }}
CLADDING_NETWORK_POLICY: {{ .Values.networkPolicy.enabled }}
CLADDING_DEFAULT_RESOURCE_QUOTA: {{ include "cladding.tenantDefault" (list . "resourceQuota") }}
CLADDING_DEFAULT_LIMIT_RANGE: {{ include "cladding.tenantDefault" (list . "limitRange") }}
{{- end }}

{{- define "cladding.settings.storagesvc" -}}
CLADDING_ACCEPT_STOCK_CLI: {{ .Values.internalAuth.acceptStockCli }}
{{- end }}

{{- define "cladding.settings.propagator" -}}
CLADDING_PROPAGATION_NAMESPACES: {{ join "," .Values.propagation.namespaces | quote }}
{{- end }}

{{- define "cladding.settings.buildermgr" -}}
{{ include "cladding.settings.executor" . }}
{{- with .Values.buildermgr.timeoutSeconds }}
CLADDING_BUILD_TIMEOUT: {{ int . }}s
{{- end }}
{{- with .Values.buildermgr.rebuildAfterSeconds }}
CLADDING_REBUILD_AFTER: {{ int . }}s
{{- end }}
{{- end }}

{{- define "cladding.settings.installer" -}}
{{- $auth := .Values.internalAuth -}}
FISSION_TENANCY_MODE: {{ .Values.tenancy.mode }}
CLADDING_INSTALL_CRDS: {{ .Values.crds.install }}
CLADDING_GENERATE_MASTER_KEY: {{ and $auth.enabled (not $auth.existingSecret) (not $auth.secret) }}
CLADDING_CREATE_NAMESPACES: {{ .Values.createNamespace }}
CLADDING_SEED_TENANTS: {{ .Values.tenantController.seedExistingNamespaces }}
{{ include "cladding.settings.namespaces" . }}
{{ include "cladding.settings.propagator" . }}
{{- end }}
