{{- if include "cladding.takeover" . }}
{{- range list
  (dict "name" "cladding-upgrade-check" "hook" "check" "weight" -4)
  (dict "name" "cladding-takeover" "hook" "takeover" "weight" -2)
}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: {{ quote .weight }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  # The Job removes its own permissions when it ends, so a retry would fail. To retry, run the upgrade again.
  backoffLimit: 0
  activeDeadlineSeconds: 600
  template:
    metadata:
      {{- include "cladding.hookMetadata" $ | nindent 6 }}
    spec:
      serviceAccountName: {{ .name }}
      restartPolicy: Never
      {{- include "cladding.pod" $ | nindent 6 }}
      containers:
        - name: {{ .hook }}
          command: [clad, prepare-cluster]
          {{- include "cladding.container" $ | nindent 10 }}
          resources:
            requests: { cpu: 50m, memory: 96Mi }
      {{- $env := dict "CLADDING_HOOK" .hook "CLADDING_VALUES" (include "cladding.takeoverValues" $) | include "cladding.env" }}
      {{- include "cladding.envAndVolumes" (list $env (include "cladding.hookExtra" $ | fromJson)) | nindent 6 }}
{{- end }}
{{- end }}
