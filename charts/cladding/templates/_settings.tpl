{{/*
The environment variables of each component, as YAML. A variable is set only on the components that read it, so that
changing a value restarts no other component.
*/}}

{{/* Returns one field of tenancy.defaults as quoted JSON. Takes a list of the root context and the field's name. */}}
{{- define "cladding.tenantDefault" -}}
{{- $given := get (first .).Values.tenancy.defaults (last .) | default dict | deepCopy }}
{{- /* `helm upgrade --reuse-values` does not bring the defaults of values that are new. */}}
{{- range $key, $value := eq (last .) "budget" | ternary (dict "queuedCalls" 100000 "storeBytes" "512Mi") dict }}
{{- if not (hasKey $given $key) }}{{ $_ := set $given $key $value }}{{ end }}
{{- end }}
{{- toJson $given | quote }}
{{- end }}

{{/* Returns "true" if a tenant's namespace must be labelled. In cluster mode, unlabelled namespaces are served too. */}}
{{- define "cladding.requiresLabel" -}}
{{ if and .Values.tenancy.requireNamespaceLabel (ne .Values.tenancy.mode "cluster") }}true{{ end }}
{{- end }}

{{/* Returns the namespace of the ServiceMonitor or PodMonitor, if it differs from the release's namespace. */}}
{{- define "cladding.monitorNamespace" -}}
{{- with empty .Values.serviceMonitor.enabled | ternary .Values.podMonitor .Values.serviceMonitor }}
{{- if and .enabled .namespace (ne (toString .namespace) $.Release.Namespace) }}{{ .namespace }}{{ end }}
{{- end }}
{{- end }}

{{- define "cladding.settings.blockedRanges" -}}
CLADDING_BLOCKED_RANGES: {{ join "," .Values.networkPolicy.blockedRanges | quote }}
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
CLADDING_DEFAULT_ALLOW: {{ include "cladding.tenantDefault" (list . "allow") }}
CLADDING_INTERNAL_AUTH: {{ .Values.internalAuth.enabled }}
{{- if eq .Values.tenancy.mode "static" }}
{{ include "cladding.settings.namespaces" . }}
{{- end }}
{{- end }}

{{/*
Returns the variables that let a component accept unsigned requests while internal authentication is being turned on.
The components restart at different times, so for ten minutes the restarted ones must accept the others' requests.
Later upgrades copy the deadline from the running Deployment, so that the pod template stays the same.
*/}}
{{- define "cladding.settings.unsigned" -}}
{{- $auth := .Values.internalAuth }}
{{- if and $auth.enabled $auth.acceptUnsigned }}
CLADDING_ACCEPT_UNSIGNED: true
{{- else if and $auth.enabled (kindIs "invalid" $auth.acceptUnsigned) }}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace "storagesvc" | dig "spec" "template" "spec" "containers" (list dict) | first }}
{{- range $live.env }}
{{- if and (eq .name "CLADDING_INTERNAL_AUTH") (eq (toString .value) "false") }}
CLADDING_ACCEPT_UNSIGNED_UNTIL: {{ dateInZone "2006-01-02T15:04:05Z" (now | dateModify "10m") "UTC" | quote }}
{{- else if eq .name "CLADDING_ACCEPT_UNSIGNED_UNTIL" }}
CLADDING_ACCEPT_UNSIGNED_UNTIL: {{ quote .value }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "cladding.settings.tracing" -}}
{{- with .Values.openTelemetry }}
OTEL_EXPORTER_OTLP_ENDPOINT: {{ quote .otlpCollectorEndpoint }}
OTEL_EXPORTER_OTLP_INSECURE: {{ ne (toString .otlpInsecure) "false" }}
OTEL_TRACES_SAMPLER: {{ .tracesSampler | default "" | quote }}
OTEL_TRACES_SAMPLER_ARG: {{ ternary "" (toString .tracesSamplingRate) (kindIs "invalid" .tracesSamplingRate) | quote }}
{{- end }}
{{- end }}

{{- define "cladding.settings.router" -}}
{{ include "cladding.settings.storeClient" . }}
{{- /* Fission's tests and tools look for this. */}}
ASYNC_INVOCATION_ENABLED: {{ (include "cladding.store" . | fromJson).enabled }}
CLADDING_ROUTER_SHOW_CAUSES: {{ ternary "on-request" "never" .Values.debugEnv }}
CLADDING_ROUTER_LINGER: {{ .Values.router.lingerSeconds | int }}s
GRACEFUL_SHUTDOWN_TIMEOUT: {{ .Values.router.drainSeconds | int }}s
CLADDING_ROUTER_MAX_CONNECTIONS: {{ .Values.router.maxConnections | int | quote }}
CLADDING_MAX_ROUTES_PER_TENANT: {{ .Values.router.maxRoutesPerTenant | int | quote }}
USE_ENCODED_PATH: {{ .Values.router.useEncodedPath | default false }}
DISPLAY_ACCESS_LOG: {{ .Values.router.displayAccessLog | default false }}
ROUTER_STRUCTURED_ERRORS: {{ .Values.router.structuredErrors }}
{{- with .Values.authentication }}
{{- if .enabled }}
CLADDING_JWT: true
CLADDING_JWT_LOGIN_PATH: {{ .authUriPath | default "" | quote }}
CLADDING_JWT_LIFETIME: {{ .jwtExpiryTime | default 120 | int }}s
CLADDING_JWT_ISSUER: {{ .jwtIssuer | default "" | quote }}
{{- end }}
{{- end }}
{{- with (.Values.router.oidc).issuers }}
CLADDING_OIDC_ISSUERS: {{ toJson . | quote }}
{{- end }}
GATEWAY_API_ENABLED: {{ .Values.gatewayAPI.enabled | default false }}
{{- with .Values.router.expose }}
CLADDING_EXPOSE_ANNOTATIONS: {{ join "," .allowedAnnotations | quote }}
CLADDING_EXPOSE_TLS_SECRETS: {{ .tlsSecrets | default dict | toJson | quote }}
CLADDING_EXPOSE_REQUIRE_OWNERSHIP: {{ .requireOwnership }}
{{- end }}
{{- end }}

{{- define "cladding.settings.executor" -}}
{{ include "cladding.settings.storeClient" . }}
CLADDING_DEFAULT_RETENTION: {{ include "cladding.tenantDefault" (list . "retention") }}
{{ include "cladding.settings.pods" . }}
{{- end }}

{{- define "cladding.settings.pods" -}}
{{- $provisioned := .Values.executor.provisionedConcurrency | default dict }}
EXECUTOR_PROVISIONED_CONCURRENCY_ENABLED: {{ ne (toString $provisioned.enabled) "false" }}
EXECUTOR_PROVISIONED_MAX_PER_FUNCTION: {{ $provisioned.maxPerFunction | default 20 | int | quote }}
CLADDING_PROVISIONED_MAX_PER_TENANT: {{ $provisioned.maxPerTenant | default 100 | int | quote }}
EXECUTOR_PROVISIONED_MAX_INFLIGHT_PER_FUNCTION: {{ $provisioned.maxInflightPerFunction | default 4 | int | quote }}
{{- $idle := .Values.environmentIdleTimeout | default dict }}
CLADDING_IDLE_TIMEOUT_BUILT_IN: {{ kindIs "invalid" $idle.builtInSeconds | ternary 1800 $idle.builtInSeconds | int }}s
CLADDING_IDLE_TIMEOUT_IMAGES: {{ $idle.imageSeconds | int }}s
FETCHER_IMAGE: {{ include "cladding.image" . | quote }}
CLADDING_PYTHON_IMAGE: {{ .Values.pythonImage | default (regexReplaceAll `^([^@]*?)(:[^:/@]+)?(@.*)?$` (include "cladding.image" .) "${1}-python${2}") | quote }}
FETCHER_IMAGE_PULL_POLICY: {{ .Values.pullPolicy }}
RUNTIME_IMAGE_PULL_POLICY: {{ .Values.pullPolicy }}
{{- with .Values.fetcher.resource }}
FETCHER_MINCPU: {{ .cpu.requests | default "" | quote }}
FETCHER_MAXCPU: {{ .cpu.limits | default "" | quote }}
FETCHER_MINMEM: {{ .mem.requests | default "" | quote }}
FETCHER_MAXMEM: {{ .mem.limits | default "" | quote }}
{{- end }}
{{- with .Values.fetcher.allowInsecureRegistries }}
FETCHER_ALLOW_INSECURE_REGISTRIES: {{ quote . }}
{{- end }}
{{- if .Values.runtimePodSpec.enabled }}
CLADDING_RUNTIME_POD_SPEC: {{ .Values.runtimePodSpec.podSpec | default dict | toJson | quote }}
{{- end }}
{{- if .Values.builderPodSpec.enabled }}
CLADDING_BUILDER_POD_SPEC: {{ .Values.builderPodSpec.podSpec | default dict | toJson | quote }}
{{- end }}
{{- end }}

{{- define "cladding.settings.tenantcontroller" -}}
CLADDING_REQUIRE_NAMESPACE_LABEL: {{ include "cladding.requiresLabel" . | default "false" }}
CLADDING_NETWORK_POLICY: {{ .Values.networkPolicy.enabled }}
{{ include "cladding.settings.blockedRanges" . }}
{{- $ports := .Values.networkPolicy.openPorts }}
{{- if and (kindIs "invalid" $ports) (.Capabilities.APIVersions.Has "cilium.io/v2") }}
{{- /* Cilium does not match an ipBlock against nodes, so an API server on a node needs its port opened. */}}
{{- $ports = list }}
{{- range lookup "discovery.k8s.io/v1" "EndpointSlice" "default" "kubernetes" | dig "ports" list }}
{{- $ports = append $ports .port }}
{{- end }}
{{- $ports = $ports | default (list 443 6443) }}
{{- end }}
CLADDING_OPEN_PORTS: {{ join "," $ports | quote }}
CLADDING_DEFAULT_RESOURCE_QUOTA: {{ include "cladding.tenantDefault" (list . "resourceQuota") }}
CLADDING_DEFAULT_LIMIT_RANGE: {{ include "cladding.tenantDefault" (list . "limitRange") }}
{{- end }}

{{- define "cladding.settings.storagesvc" -}}
CLADDING_ACCEPT_STOCK_CLI: {{ .Values.internalAuth.acceptStockCli }}
CLADDING_STORAGE_TYPE: {{ .Values.persistence.storageType | default "local" }}
{{- if include "cladding.onS3" . }}
{{- with .Values.persistence.s3 }}
STORAGE_S3_ENDPOINT: {{ .endPoint | default "" | quote }}
STORAGE_S3_BUCKET_NAME: {{ .bucketName | quote }}
STORAGE_S3_SUB_DIR: {{ .subDir | default "" | quote }}
STORAGE_S3_REGION: {{ .region | default "" | quote }}
{{- end }}
{{- else if include "cladding.takeover" . }}
CLADDING_VOLUME_IS_SHARED: true
{{- end }}
{{- $pruner := .Values.storagesvc.archivePruner }}
PRUNE_ENABLED: {{ ne (toString $pruner.enabled) "false" }}
PRUNE_INTERVAL: {{ $pruner.interval | default 60 | int | quote }}
CLADDING_PRUNE_QUARANTINE: {{ $pruner.quarantineHours | mul 3600 }}s
{{- end }}

{{- define "cladding.settings.triggers" -}}
{{ include "cladding.settings.blockedRanges" . }}
CLADDING_ROUTER_INTERNAL_PORT: {{ .Values.router.internalPort | int }}
{{- if .Values.mqt_keda.enabled }}
{{- $types := dict "awskinesis" "aws-kinesis-stream" "aws_sqs" "aws-sqs-queue" "nats_steaming" "stan" "nats_jetstream" "nats-jetstream" "gcp_pubsub" "gcp-pubsub" }}
{{- $images := dict }}
{{- range $key, $connector := .Values.mqt_keda.connector_images }}
{{- if ($connector).image }}
{{- $_ := set $images (get $types $key | default $key) (print $connector.image ":" ($connector.tag | default "latest")) }}
{{- end }}
{{- end }}
CLADDING_CONNECTOR_IMAGES: {{ toJson $images | quote }}
CONNECTOR_IMAGE_PULL_POLICY: {{ .Values.pullPolicy }}
{{- end }}
{{- if .Values.mcp.enabled }}
CLADDING_MCP: true
CLADDING_MCP_LINGER: 5s
CLADDING_JWT: {{ .Values.authentication.enabled | default false }}
MCP_ALLOW_INSECURE: {{ .Values.mcp.allowInsecure | default false }}
{{- end }}
{{ include "cladding.settings.kafka" . }}
{{- end }}

{{- define "cladding.settings.kafka" -}}
{{- if .Values.kafka.enabled }}
MESSAGE_QUEUE_URL: {{ .Values.kafka.brokers | default "broker.kafka:9092" | quote }}
CLADDING_KAFKA_TENANT_TOPICS_ONLY: {{ .Values.kafka.tenantTopicsOnly }}
{{- with (.Values.kafka.authentication).tls }}
TLS_ENABLED: {{ .enabled | default false }}
INSECURE_SKIP_VERIFY: {{ .insecureSkipVerify | default false }}
{{- end }}
{{- end }}
{{- end }}

{{/* For the components that write to the state store. */}}
{{- define "cladding.settings.storeClient" -}}
CLADDING_STATESTORE: {{ (include "cladding.store" . | fromJson).enabled }}
CLADDING_USAGE_RETRY: 15s
{{- end }}

{{- define "cladding.settings.statestore" -}}
CLADDING_DEFAULT_RETENTION: {{ include "cladding.tenantDefault" (list . "retention") }}
CLADDING_ROUTER_INTERNAL_PORT: {{ .Values.router.internalPort | int }}
CLADDING_SNAPSHOT_INTERVAL: {{ (include "cladding.store" . | fromJson).embedded.snapshotIntervalSeconds | default 600 | int }}s
CLADDING_STATESTORE_DRAIN: 20s
{{ include "cladding.settings.kafka" . }}
{{- end }}

{{- define "cladding.settings.propagator" -}}
CLADDING_PROPAGATION_NAMESPACES: {{ join "," .Values.propagation.namespaces | quote }}
{{- end }}

{{- define "cladding.settings.buildermgr" -}}
{{ include "cladding.settings.pods" . }}
CLADDING_BUILD_TIMEOUT: {{ int .Values.buildermgr.timeoutSeconds }}s
CLADDING_REBUILD_AFTER: {{ int .Values.buildermgr.rebuildAfterSeconds }}s
{{- end }}

{{- define "cladding.settings.installer" -}}
{{- $auth := .Values.internalAuth -}}
FISSION_TENANCY_MODE: {{ .Values.tenancy.mode }}
CLADDING_REQUIRE_NAMESPACE_LABEL: {{ include "cladding.requiresLabel" . | default "false" }}
CLADDING_DEFAULT_BUDGET: {{ include "cladding.tenantDefault" (list . "budget") }}
CLADDING_TAKEOVER: {{ include "cladding.takeover" . | default "false" }}
CLADDING_INSTALL_CRDS: {{ .Values.crds.install }}
CLADDING_GENERATE_MASTER_KEY: {{ and $auth.enabled (not $auth.existingSecret) (not $auth.secret) }}
{{- with .Values.authentication }}
{{- if and .enabled (not .existingSecret) }}
CLADDING_GENERATE_LOGIN_FOR: {{ .authUsername | default "admin" | quote }}
{{- end }}
{{- end }}
CLADDING_MONITOR_NAMESPACE: {{ include "cladding.monitorNamespace" . | quote }}
CLADDING_CREATE_NAMESPACES: {{ .Values.createNamespace }}
CLADDING_SEED_TENANTS: {{ .Values.tenantController.seedExistingNamespaces }}
{{ include "cladding.settings.namespaces" . }}
{{ include "cladding.settings.propagator" . }}
{{- end }}
