# This Job applies the CRDs and generates keys before Helm changes the release. Helm cannot do that itself: it never updates
# the CRDs in a crds/ folder, a rollback would revert templated CRDs, and a templated key would change on every render.
apiVersion: batch/v1
kind: Job
metadata:
  name: cladding-installer
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 600
  template:
    metadata:
      {{- include "cladding.hookMetadata" . | nindent 6 }}
    spec:
      serviceAccountName: cladding-installer
      restartPolicy: Never
      {{- include "cladding.pod" . | nindent 6 }}
      containers:
        - name: installer
          command: [clad, prepare-cluster]
          {{- include "cladding.container" . | nindent 10 }}
          resources:
            requests: { cpu: 50m, memory: 96Mi }
      {{- $env := include "cladding.settings.installer" . | fromYaml | include "cladding.env" }}
      {{- include "cladding.envAndVolumes" (list $env (include "cladding.hookExtra" . | fromJson)) | nindent 6 }}
