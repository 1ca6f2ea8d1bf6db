{{- /* The forwarder is a StatefulSet, because the Role cladding-uploader needs a fixed pod name. It has no token or key. */}}
{{- if (.Values.forwarder).enabled }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cladding-forwarder
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" . | nindent 4 }}
spec:
  serviceName: cladding-forwarder
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/component: forwarder }
  template:
    metadata:
      # Sidecar injection is off, because anyone who can port-forward to this pod could reach a sidecar's ports too.
      labels:
        {{- include "cladding.labels" . | nindent 8 }}
        app.kubernetes.io/component: forwarder
        sidecar.istio.io/inject: "false"
      annotations:
        linkerd.io/inject: disabled
    spec:
      automountServiceAccountToken: false
      {{- include "cladding.pod" . | nindent 6 }}
      containers:
        - name: forwarder
          command: [clad, forward-ports]
          {{- include "cladding.container" . | nindent 10 }}
          env:
            - { name: CLADDING_ROUTER_INTERNAL_PORT, value: {{ .Values.router.internalPort | int | quote }} }
            - { name: NODE_OPTIONS, value: --max-semi-space-size=1 --v8-pool-size=1 }
          resources:
            requests: { cpu: 10m, memory: 64Mi }
            limits: { memory: 256Mi }
{{- end }}
