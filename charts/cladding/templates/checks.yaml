{{- /* Values that contradict each other, and Fission's values that it would be unsafe to ignore. */ -}}
{{- if and (eq .Values.tenancy.mode "cluster") .Values.tenancy.requireNamespaceLabel }}
{{- fail "tenancy.mode=cluster serves namespaces without a label. Set tenancy.requireNamespaceLabel=false." }}
{{- end }}
{{- if and .Values.internalAuth.existingSecret .Values.internalAuth.secret }}
{{- fail "Set internalAuth.existingSecret or internalAuth.secret, not both." }}
{{- end }}
{{- if and .Values.internalAuth.oldSecret (not .Values.internalAuth.secret) }}
{{- fail "internalAuth.oldSecret needs internalAuth.secret. With another source, add the entry oldSecret to that Secret." }}
{{- end }}
{{- $served := append .Values.additionalFissionNamespaces .Values.defaultNamespace }}
{{- $seeds := or (eq .Values.tenancy.mode "static") (and (eq .Values.tenancy.mode "dynamic") .Values.tenantController.seedExistingNamespaces) }}
{{- range list .Release.Namespace "kube-system" "kube-public" "kube-node-lease" }}
{{- if and $seeds (has . $served) }}
{{- fail (printf "Namespace %s cannot be a tenant, as it holds Cladding's or Kubernetes' own keys. Install with --namespace cladding, or change defaultNamespace and additionalFissionNamespaces." .) }}
{{- end }}
{{- end }}
{{- range $name := list "functionNamespace" "builderNamespace" }}
{{- $value := get $.Values $name }}
{{- if and $value (ne $value "default") (has $value (concat $served (list $.Release.Namespace "kube-system" "kube-public" "kube-node-lease"))) }}
{{- fail (printf "%s is %s, which belongs to another tenant, to Cladding or to Kubernetes. Give it a namespace of its own." $name $value) }}
{{- end }}
{{- end }}

{{- $values := .Values | toJson | fromJson }}
{{- range list "authentication" "builderPodSpec" "canaryDeployment" "gatewayAPI" "kafka" "mcp" "packageRegistry" "runtimePodSpec" }}
{{- if dig . "enabled" false $values }}
{{- fail (printf "This release does not support %s.enabled. Turn it off." .) }}
{{- end }}
{{- end }}
{{- if $values.enableIstio }}
{{- fail "This release does not support enableIstio. Leave it unset." }}
{{- end }}
{{- if ne (dig "persistence" "storageType" "local" $values) "local" }}
{{- fail "This release keeps archives on a volume only. Set persistence.storageType=local." }}
{{- end }}
