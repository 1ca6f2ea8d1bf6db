{{- /* The components' Services. Fission's CLI finds them by their `application` label, and needs a numeric targetPort. */ -}}
{{- $storage := dict "cladding.dev/master-secret" (include "cladding.masterSecret" .) }}
{{- /* This annotation tells "clad keys rotate" not to change a master key that Helm or another tool writes. */}}
{{- if .Values.internalAuth.secret }}
{{- $_ := set $storage "cladding.dev/master-source" "values" }}
{{- else if .Values.internalAuth.existingSecret }}
{{- $_ := set $storage "cladding.dev/master-source" "existingSecret" }}
{{- end }}
{{- /* Fission's router listens on internalPort, and Cladding's on 8889. If they differ, a takeover targets the port's name. */}}
{{- $differs := and (ne (int .Values.router.internalPort) 8889) (include "cladding.takeover" .) }}
{{- $services := list
  (dict "name" "executor" "component" "executor" "port" 80 "targetPort" 8888)
  (dict "name" "router" "component" "router" "port" 80 "targetPort" 8888 "portName" "http" "type" .Values.routerServiceType "annotations" .Values.router.svcAnnotations)
  (dict "name" "router-internal" "component" "router" "port" .Values.router.internalPort "targetPort" (empty $differs | ternary 8889 "internal") "portName" "internal")
  (dict "name" "storagesvc" "component" "storagesvc" "port" 80 "targetPort" 8000 "annotations" $storage)
  (dict "name" "tenantcontroller" "component" "tenantcontroller" "port" 80 "targetPort" 8080 "portName" "http")
}}
{{- if .Values.mcp.enabled }}
{{- $services = append $services (dict "name" "mcp" "component" "triggers" "port" (.Values.mcp.port | default 8890) "targetPort" 8890 "portName" "mcp") }}
{{- end }}
{{- if (include "cladding.store" . | fromJson).enabled }}
{{- $services = append $services (dict "name" "statestore" "component" "statestore" "port" 8891 "targetPort" 8891 "portName" "http") }}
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
      {{- /* Renaming a port leaves it without endpoints for a moment, so the port keeps Fission's name or its current name. */}}
      {{- $live := lookup "v1" "Service" $.Release.Namespace .name | dig "spec" "ports" (list dict) | first }}
      {{- with .portName | default $live.name }}
      name: {{ . }}
      {{- end }}
      targetPort: {{ .targetPort }}
      {{- if eq (.type | default "") "NodePort" }}
      nodePort: {{ $.Values.routerPort }}
      {{- end }}
    {{- /* Functions call each other on 8889, because a setting in their pods would restart them. */}}
    {{- if and (eq .name "router-internal") (ne (int .port) 8889) }}
    - { name: functions, port: 8889, targetPort: 8889 }
    {{- end }}
{{- end }}
