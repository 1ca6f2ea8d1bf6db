{{- define "version" -}}
{{ .Values.standIn.version | default (ternary "1.26" "1.27" (contains "1.26." .Values.imageTag)) }}
{{- end }}

{{- define "chart" -}}
chart: fission-all-{{ include "version" . }}.0
{{- end }}

{{/* Empty in 1.26, which has no modes. */}}
{{- define "mode" -}}
{{ if ne (include "version" .) "1.26" }}{{ .Values.tenancy.mode }}{{ end }}
{{- end }}

{{- define "namespaces" -}}
{{ prepend .Values.additionalFissionNamespaces .Values.defaultNamespace | uniq | join "," }}
{{- end }}

{{/* Takes the root context, and values that have an image and an imageTag. */}}
{{- define "image" -}}
{{ list (first .).Values.repository (last .).image | compact | join "/" }}:{{ (last .).imageTag }}
{{- end }}

{{- define "container" -}}
image: {{ include "image" (list . .Values) }}
imagePullPolicy: {{ .Values.pullPolicy }}
command: [/fission-bundle]
env:
  - { name: FISSION_DEFAULT_NAMESPACE, value: {{ quote .Values.defaultNamespace }} }
  - { name: FISSION_RESOURCE_NAMESPACES, value: {{ include "namespaces" . | quote }} }
  - { name: FISSION_FUNCTION_NAMESPACE, value: {{ quote .Values.functionNamespace }} }
  - { name: FISSION_BUILDER_NAMESPACE, value: {{ quote .Values.builderNamespace }} }
  - { name: DISABLE_OWNER_REFERENCES, value: {{ quote .Values.disableOwnerReference }} }
  - { name: FETCHER_IMAGE, value: {{ include "image" (list . .Values.fetcher) | quote }} }
  - { name: FETCHER_IMAGE_PULL_POLICY, value: {{ .Values.pullPolicy }} }
  {{- with include "mode" . }}
  - { name: FISSION_TENANCY_MODE, value: {{ . }} }
  {{- end }}
  {{- if .Values.internalAuth.enabled }}
  - name: FISSION_INTERNAL_AUTH_SECRET
    valueFrom: { secretKeyRef: { name: fission-internal-auth, key: secret } }
  - name: FISSION_INTERNAL_AUTH_SECRET_OLD
    valueFrom: { secretKeyRef: { name: fission-internal-auth, key: oldSecret, optional: true } }
  {{- end }}
{{- end }}
