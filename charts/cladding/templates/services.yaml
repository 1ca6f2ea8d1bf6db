{{- /* Fission's CLI finds these by their `application` label, and needs each targetPort as a number. */ -}}
{{- $storage := dict "cladding.dev/master-secret" (include "cladding.masterSecret" .) }}
{{- /* "clad keys rotate" leaves a master alone that somebody else writes. */}}
{{- if .Values.internalAuth.secret }}
{{- $_ := set $storage "cladding.dev/master-source" "values" }}
{{- else if .Values.internalAuth.existingSecret }}
{{- $_ := set $storage "cladding.dev/master-source" "existingSecret" }}
{{- end }}
{{- /* Fission's router listens on internalPort itself, and ours on 8889. Both call that port `internal`. */}}
{{- $differs := and (ne (int .Values.router.internalPort) 8889) (include "cladding.takeover" .) }}
{{- $services := list
  (dict "name" "executor" "component" "executor" "port" 80 "targetPort" 8888)
  (dict "name" "router" "component" "router" "port" 80 "targetPort" 8888 "portName" "http" "type" .Values.routerServiceType "annotations" .Values.router.svcAnnotations)
  (dict "name" "router-internal" "component" "router" "port" .Values.router.internalPort "targetPort" (empty $differs | ternary 8889 "internal") "portName" "internal")
  (dict "name" "storagesvc" "component" "storagesvc" "port" 80 "targetPort" 8000 "annotations" $storage)
  (dict "name" "tenantcontroller" "component" "tenantcontroller" "port" 80 "targetPort" 8080 "portName" "http")
}}
{{- if (.Values.mcp).enabled }}
{{- $services = append $services (dict "name" "mcp" "component" "triggers" "port" (.Values.mcp.port | default 8890) "targetPort" 8890 "portName" "mcp") }}
{{- end }}
{{- range $services }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" $ | nindent 4 }}
    {{- include "cladding.selector" .component | fromYaml | merge (dict "svc" .name) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .type | default "ClusterIP" }}
  selector:
    svc: {{ .component }}
  ports:
    - port: {{ .port }}
      {{- /* A port that is renamed has no endpoints for a moment. So it has Fission's name, or the one that it has now. */}}
      {{- $live := lookup "v1" "Service" $.Release.Namespace .name | dig "spec" "ports" (list dict) | first }}
      {{- with .portName | default $live.name }}
      name: {{ . }}
      {{- end }}
      targetPort: {{ .targetPort }}
      {{- if eq (.type | default "") "NodePort" }}
      nodePort: {{ $.Values.routerPort }}
      {{- end }}
{{- end }}
