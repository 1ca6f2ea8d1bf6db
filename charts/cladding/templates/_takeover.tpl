{{/*
Returns "true" if this upgrade takes over a running Fission. It checks the pods as well as the executor's Deployment,
because after an upgrade that timed out, the Deployment is already Cladding's while Fission's pods are still running.
*/}}
{{- define "cladding.takeover" -}}
{{- $found := .Values.takeover.enabled }}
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

{{/* Returns the values that the takeover's hook Jobs check, as JSON. It leaves out every secret. */}}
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
{{- $login := pick $all.authentication "enabled" }}
{{- merge $values (dict "internalAuth" $auth "persistence" $persistence "authentication" $login) | toJson }}
{{- end }}
