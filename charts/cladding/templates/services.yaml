{{- /* Fission's CLI finds these by their `application` label, and needs each targetPort as a number. */ -}}
{{- $storage := dict "cladding.dev/master-secret" (include "cladding.masterSecret" .) }}
{{- range list
  (dict "name" "executor" "component" "executor" "port" 80 "targetPort" 8888)
  (dict "name" "router" "component" "router" "port" 80 "targetPort" 8888 "type" .Values.routerServiceType "annotations" .Values.router.svcAnnotations)
  (dict "name" "router-internal" "component" "router" "port" .Values.router.internalPort "targetPort" 8889)
  (dict "name" "storagesvc" "component" "storagesvc" "port" 80 "targetPort" 8000 "annotations" $storage)
  (dict "name" "tenantcontroller" "component" "tenantcontroller" "port" 80 "targetPort" 8080)
}}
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
    - name: {{ ternary "internal" "http" (eq .name "router-internal") }}
      port: {{ .port }}
      targetPort: {{ .targetPort }}
      {{- if eq (.type | default "") "NodePort" }}
      nodePort: {{ $.Values.routerPort }}
      {{- end }}
{{- end }}
