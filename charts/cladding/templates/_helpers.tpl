{{/* Returns a JSON list of those values among repository, image and imageTag that still name Fission's image. */}}
{{- define "cladding.fissionImageValues" -}}
{{- $isBundle := hasSuffix "fission-bundle" .Values.image }}
{{- $ignored := ternary (list "image") list $isBundle }}
{{- if and .Values.imageTag (or $isBundle (regexMatch `^v1\.2[0-7]\.\d+$` (toString .Values.imageTag))) }}
{{- $ignored = append $ignored "imageTag" }}
{{- end }}
{{- /* ghcr.io has no images without an owner's path. Any other registry is kept, since it may hold Cladding's image too. */}}
{{- if and (eq (toString .Values.repository) "ghcr.io") (or $isBundle (not (contains "/" .Values.image))) }}
{{- $ignored = append $ignored "repository" }}
{{- end }}
{{- toJson $ignored }}
{{- end }}

{{/* Returns the name of Cladding's image. Values that name Fission's image are replaced with the defaults. */}}
{{- define "cladding.image" -}}
{{- $given := pick .Values "repository" "image" "imageTag" -}}
{{- range include "cladding.fissionImageValues" . | fromJsonArray }}
{{- $_ := set $given . (get (dict "repository" "localhost" "image" "cladding") .) }}
{{- end }}
{{- $tag := $given.imageTag | default .Chart.AppVersion -}}
{{- /* Helm reads a tag that has only digits as a float, and would print it with an exponent. */ -}}
{{ with $given.repository }}{{ . }}/{{ end }}{{ $given.image }}:{{ ternary (int64 $tag) $tag (kindIs "float64" $tag) }}
{{- end }}

{{- define "cladding.labels" -}}
app.kubernetes.io/name: cladding
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Returns a component's selector, given its name. These are Fission's labels, because a selector is immutable. */}}
{{- define "cladding.selector" -}}
svc: {{ . }}
{{- with get (dict "router" "fission-router" "storagesvc" "fission-storage") . }}
application: {{ . }}
{{- end }}
{{- end }}

{{- define "cladding.masterSecret" -}}
{{ .Values.internalAuth.existingSecret | default "fission-internal-auth" }}
{{- end }}

{{/* Returns "true" if archives are stored in S3. */}}
{{- define "cladding.onS3" -}}
{{ if eq (toString .Values.persistence.storageType) "s3" }}true{{ end }}
{{- end }}

{{/* Returns the annotations that stop Helm and Argo CD from deleting an object. */}}
{{- define "cladding.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Delete=false,Prune=false
{{- end }}

{{/* Converts a map of names and values to a container's `env` list. */}}
{{- define "cladding.env" -}}
{{- range $name, $value := . }}
- name: {{ $name }}
  value: {{ $value | toString | quote }}
{{- end }}
{{- end }}

{{/* Returns the fields that every pod of the chart has. With "cladding.container", they meet the restricted Pod Security Standard. */}}
{{- define "cladding.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
  {{- with .Values.podSecurityContext }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $.Values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "cladding.container" -}}
image: {{ include "cladding.image" . | quote }}
imagePullPolicy: {{ .Values.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{- define "cladding.scrape" -}}
prometheus.io/scrape: "true"
prometheus.io/port: "8080"
prometheus.io/path: /metrics
{{- end }}

{{/* Merges podLabels, podAnnotations and the extra* values of a list of sections, and returns JSON. Later sections win. */}}
{{- define "cladding.extra" -}}
{{- $extra := dict "podLabels" dict "podAnnotations" dict }}
{{- range $section := compact . }}
{{- range list "podLabels" "podAnnotations" }}
{{- $_ := mergeOverwrite (get $extra .) (get $section . | default dict) }}
{{- end }}
{{- range list "extraEnv" "extraEnvFrom" "extraVolumes" "extraVolumeMounts" }}
{{- $_ := set $extra . (concat (get $extra . | default list) (get $section . | default list)) }}
{{- end }}
{{- end }}
{{- toJson $extra }}
{{- end }}

{{/*
Returns an `env` list with the user's extraEnv added. Takes a list of the chart's variables as YAML and the result of
"cladding.extra". Only the last variable with each name is kept, because server-side apply rejects duplicates.
*/}}
{{- define "cladding.withExtraEnv" -}}
{{- $kept := list }}
{{- $seen := dict }}
{{- range concat (first . | fromYamlArray) ((last .).extraEnv | default list) | reverse }}
{{- if not (hasKey $seen .name) }}
{{- $_ := set $seen .name true }}
{{- $kept = prepend $kept . }}
{{- end }}
{{- end }}
{{- toYaml $kept }}
{{- end }}

{{/*
Returns the container's env, envFrom and volumeMounts, and the pod's volumes. It is for a pod that has one container and
no volumes of its own. Takes the same arguments as "cladding.withExtraEnv".
*/}}
{{- define "cladding.envAndVolumes" -}}
{{- $extra := last . -}}
{{ "    " }}env:
      {{- include "cladding.withExtraEnv" . | nindent 6 }}
    {{- with $extra.extraEnvFrom }}
    envFrom: {{ toJson . }}
    {{- end }}
    {{- with $extra.extraVolumeMounts }}
    volumeMounts: {{ toJson . }}
    {{- end }}
{{- with $extra.extraVolumes }}
volumes: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Returns the values of statestore as JSON, with their defaults and what follows from them. */}}
{{- define "cladding.store" -}}
{{- $given := .Values.statestore | default dict }}
{{- $store := dict "embedded" dict "external" dict "replicas" 1 "resources" (dict "requests" (dict "cpu" "10m" "memory" "96Mi")) }}
{{- range $key, $value := $given }}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $store $key $value }}{{ end }}
{{- end }}
{{- $_ := set $store "enabled" (ne (toString $given.enabled) "false") }}
{{- $_ := set $store "isExternal" (eq (toString $given.mode) "external") }}
{{- $hasClaim := and (not $store.isExternal) (or $store.embedded.existingClaim .Values.persistence.enabled) }}
{{- $_ := set $store "claim" (empty $hasClaim | ternary "" ($store.embedded.existingClaim | default "cladding-statestore")) }}
{{- $_ := set $store "createsClaim" (and $store.enabled $hasClaim (not $store.embedded.existingClaim)) }}
{{- toJson $store }}
{{- end }}
