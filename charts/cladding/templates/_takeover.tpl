{{/* Empty unless Fission is being taken over. Its pods count too, for when an upgrade that timed out is run again. */}}
{{- define "cladding.takeover" -}}
{{- $found := (.Values.takeover).enabled }}
{{- $pods := (lookup "v1" "Pod" .Release.Namespace "").items | default list }}
{{- with lookup "apps/v1" "Deployment" .Release.Namespace "executor" }}
{{- $pods = append $pods .spec.template }}
{{- end }}
{{- range $pods }}
{{- $isReplaced := has (dig "metadata" "labels" "svc" "" .) (list "router" "executor" "storagesvc" "buildermgr") }}
{{- $hasEnded := has (dig "status" "phase" "" .) (list "Succeeded" "Failed") }}
{{- if and $isReplaced (not $hasEnded) (has "/fission-bundle" ((first .spec.containers).command | default list)) }}
{{- $found = true }}
{{- end }}
{{- end }}
{{- if $found }}true{{ end }}
{{- end }}

{{/* The values that the hooks judge by, as JSON. No key is among them. */}}
{{- define "cladding.takeoverValues" -}}
{{- $all := .Values | toJson | fromJson }}
{{- $values := pick $all "takeover" "tenancy" "networkPolicy" "defaultNamespace" "additionalFissionNamespaces" "functionNamespace" "builderNamespace" "gatewayAPI" }}
{{- range list "router" "executor" "buildermgr" "storagesvc" "tenantController" "fetcher" }}
{{- $_ := set $values . (pick (get $all .) "resources" "resource" "expose" "seedExistingNamespaces" "deployAsDaemonSet") }}
{{- end }}
{{- $auth := pick $all.internalAuth "enabled" "existingSecret" }}
{{- with $all.internalAuth.secret }}
{{- $_ := set $auth "secretDigest" (sha256sum .) }}
{{- end }}
{{- $persistence := omit $all.persistence "s3" }}
{{- $_ := set $persistence "s3" (pick ($all.persistence.s3 | default dict) "endPoint" "bucketName" "subDir") }}
{{- $login := pick ($all.authentication | default dict) "enabled" }}
{{- merge $values (dict "internalAuth" $auth "persistence" $persistence "authentication" $login) | toJson }}
{{- end }}
