{{- /* Fails on values that contradict each other, and on values of Fission's chart that are unsafe to ignore. */ -}}
{{- if and .Values.internalAuth.existingSecret .Values.internalAuth.secret }}
{{- fail "Set internalAuth.existingSecret or internalAuth.secret, not both." }}
{{- end }}
{{- if and .Values.internalAuth.oldSecret (not .Values.internalAuth.secret) }}
{{- fail "internalAuth.oldSecret needs internalAuth.secret. If the master key is in a Secret instead, add the entry oldSecret to that Secret." }}
{{- end }}
{{- if and .Values.authentication.existingSecret .Values.authentication.jwtSigningKey }}
{{- fail "Set authentication.existingSecret or authentication.jwtSigningKey, not both." }}
{{- end }}
{{- if .Values.mcp.enabled }}
{{- if not (or .Values.internalAuth.enabled .Values.authentication.enabled .Values.mcp.allowInsecure) }}
{{- fail "mcp.enabled needs a key for verifying tokens. Turn on internalAuth.enabled or authentication.enabled, or set mcp.allowInsecure." }}
{{- end }}
{{- if eq (toString .Values.triggers.replicas) "0" }}
{{- fail "mcp.enabled needs the component triggers, which serves the MCP tools. Set triggers.replicas to 1 or more, or turn mcp.enabled off." }}
{{- end }}
{{- end }}
{{- if include "cladding.onS3" . }}
{{- $s3 := .Values.persistence.s3 | default dict }}
{{- if not $s3.bucketName }}
{{- fail "persistence.storageType=s3 needs persistence.s3.bucketName." }}
{{- end }}
{{- if ne (empty $s3.accessKeyId) (empty $s3.secretAccessKey) }}
{{- fail "Set both persistence.s3.accessKeyId and persistence.s3.secretAccessKey, or neither." }}
{{- end }}
{{- if and $s3.existingSecret $s3.accessKeyId }}
{{- fail "Set persistence.s3.existingSecret or persistence.s3.accessKeyId, not both." }}
{{- end }}
{{- else if gt (int .Values.storagesvc.replicas) 1 }}
{{- fail "Only one storagesvc can use a volume. Set storagesvc.replicas=1, or persistence.storageType=s3." }}
{{- end }}
{{- $store := include "cladding.store" . | fromJson }}
{{- if and $store.enabled $store.isExternal (not $store.external.dsn) (not $store.external.existingSecret) }}
{{- fail "statestore.mode=external needs the address of a PostgreSQL database. Set statestore.external.existingSecret or statestore.external.dsn." }}
{{- else if and $store.enabled (not $store.isExternal) (gt (int $store.replicas) 1) }}
{{- fail "Only one statestore can use a volume. Set statestore.replicas=1, or statestore.mode=external." }}
{{- end }}
{{- $served := append .Values.additionalFissionNamespaces .Values.defaultNamespace }}
{{- $seeds := or (eq .Values.tenancy.mode "static") (and (eq .Values.tenancy.mode "dynamic") .Values.tenantController.seedExistingNamespaces) }}
{{- range list .Release.Namespace "kube-system" "kube-public" "kube-node-lease" }}
{{- if and $seeds (has . $served) }}
{{- fail (printf "Namespace %s cannot be a tenant, because it contains the keys of Cladding or Kubernetes. Install with --namespace cladding, or change defaultNamespace and additionalFissionNamespaces." .) }}
{{- end }}
{{- end }}
{{- range $name := list "functionNamespace" "builderNamespace" }}
{{- $value := get $.Values $name }}
{{- if and $value (ne $value "default") (has $value (concat $served (list $.Release.Namespace "kube-system" "kube-public" "kube-node-lease"))) }}
{{- fail (printf "%s is %s, which belongs to another tenant, to Cladding or to Kubernetes. Choose a namespace that nothing else uses." $name $value) }}
{{- end }}
{{- end }}

{{- $values := .Values | toJson | fromJson }}
{{- if dig "packageRegistry" "enabled" false $values }}
{{- fail "Cladding does not support packageRegistry.enabled. Turn it off." }}
{{- end }}
{{- if $values.enableIstio }}
{{- fail "Cladding does not support enableIstio. Leave it unset." }}
{{- end }}
