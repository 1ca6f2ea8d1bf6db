{{/* Those of repository, image and imageTag that have carried over from Fission and name its image, as a JSON list. */}}
{{- define "cladding.fissionImageValues" -}}
{{- $isBundle := hasSuffix "fission-bundle" .Values.image }}
{{- $ignored := ternary (list "image") list $isBundle }}
{{- if and .Values.imageTag (or $isBundle (regexMatch `^v1\.2[0-7]\.\d+$` (toString .Values.imageTag))) }}
{{- $ignored = append $ignored "imageTag" }}
{{- end }}
{{- /* No image lies at the top of that registry. A mirror's name is kept, as ours may be there too. */}}
{{- if and (eq (toString .Values.repository) "ghcr.io") (or $isBundle (not (contains "/" .Values.image))) }}
{{- $ignored = append $ignored "repository" }}
{{- end }}
{{- toJson $ignored }}
{{- end }}

{{- define "cladding.image" -}}
{{- $given := pick .Values "repository" "image" "imageTag" -}}
{{- range include "cladding.fissionImageValues" . | fromJsonArray }}
{{- $_ := set $given . (get (dict "repository" "localhost" "image" "cladding") .) }}
{{- end }}
{{- $tag := $given.imageTag | default .Chart.AppVersion -}}
{{- /* YAML reads a tag of digits as a float, which would be printed with an exponent. */ -}}
{{ with $given.repository }}{{ . }}/{{ end }}{{ $given.image }}:{{ ternary (int64 $tag) $tag (kindIs "float64" $tag) }}
{{- end }}

{{- define "cladding.labels" -}}
app.kubernetes.io/name: cladding
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Given a component's name. These are Fission's selectors, which an upgrade could not change. */}}
{{- define "cladding.selector" -}}
svc: {{ . }}
{{- with get (dict "router" "fission-router" "storagesvc" "fission-storage") . }}
application: {{ . }}
{{- end }}
{{- end }}

{{- define "cladding.masterSecret" -}}
{{ .Values.internalAuth.existingSecret | default "fission-internal-auth" }}
{{- end }}

{{/* Empty unless archives are kept on S3. */}}
{{- define "cladding.onS3" -}}
{{ if eq (toString .Values.persistence.storageType) "s3" }}true{{ end }}
{{- end }}

{{- define "cladding.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Delete=false,Prune=false
{{- end }}

{{/* Given a map of names to values. */}}
{{- define "cladding.env" -}}
{{- range $name, $value := . }}
- name: {{ $name }}
  value: {{ $value | toString | quote }}
{{- end }}
{{- end }}

{{/* What all of our pods share. With "cladding.container", it meets the restricted Pod Security level. */}}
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

{{/* Given sections of the values, it joins what they add to a pod, as JSON. A later section wins. */}}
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

{{/* Given our variables as YAML, and "cladding.extra". The last of a name stays, since server-side apply refuses two. */}}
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

{{/* The rest of the only container of a pod that has no volume of ours. Given the same as "cladding.withExtraEnv". */}}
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
