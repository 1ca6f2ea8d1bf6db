{{- $rules := include "rules" . | fromYaml }}
{{- $release := .Release.Name }}
{{- $home := .Release.Namespace }}

{{- range $namespace := include "namespaces" . | splitList "," }}
{{- $isDefault := eq $namespace "default" }}
{{- $functions := and $isDefault $.Values.functionNamespace | default $namespace }}
{{- $builders := and $isDefault $.Values.builderNamespace | default $namespace }}

{{- range $component, $own := $rules.fission }}
{{- include "grant" (list (printf "%s-%s-fission-cr" $release $component) $namespace $own $component $home) }}
{{- end }}

{{- range $component, $own := $rules.kubernetes }}
{{- $name := eq $component "router" | ternary "router-dataplane" $component }}
{{- range list $namespace $functions $builders | uniq }}
{{- include "grant" (list (printf "%s-%s" $release $name) . $own $component $home) }}
{{- end }}
{{- end }}

{{- range $role, $own := $rules.pods }}
{{- $runsIn := eq $role "builder" | ternary $builders $functions }}
{{- include "grant" (list (printf "%s-fission-%s" $release $role) $namespace $own (trimSuffix "-websocket" $role) $runsIn) }}
{{- if and (eq $namespace $.Values.defaultNamespace) (ne $role "fetcher-websocket") }}
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: fission-{{ $role }}, namespace: {{ $runsIn }} }
{{- end }}
{{- end }}
{{- end }}
