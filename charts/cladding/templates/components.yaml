{{- $components := dict
  "buildermgr" (dict "values" .Values.buildermgr "keyed" true)
  "executor" (dict "values" .Values.executor "keyed" true "ports" (dict "http" 8888))
  "propagator" (dict "values" .Values.propagator)
  "router" (dict "values" .Values.router "keyed" true "ports" (dict "http" 8888 "internal" 8889))
  "storagesvc" (dict "values" .Values.storagesvc "keyed" true "ports" (dict "http" 8000))
  "tenantcontroller" (dict "values" .Values.tenantController "keyed" true "account" "fission-tenant-controller")
}}
{{- range $name, $component := $components }}
{{- $values := $component.values }}
{{- $isRouter := eq $name "router" }}
{{- $isStorage := eq $name "storagesvc" }}
{{- $daemonSet := and $isRouter $values.deployAsDaemonSet }}
{{- $autoscaled := and $isRouter (not $daemonSet) $values.autoscaling.enabled }}
{{- $replicas := ternary 1 $values.replicas $isStorage | int }}
{{- $keyed := and $component.keyed $.Values.internalAuth.enabled }}
---
apiVersion: apps/v1
kind: {{ ternary "DaemonSet" "Deployment" $daemonSet }}
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" $ | nindent 4 }}
    {{- include "cladding.selector" $name | nindent 4 }}
spec:
  {{- if not (or $daemonSet $autoscaled) }}
  replicas: {{ $replicas }}
  {{- end }}
  {{ ternary "updateStrategy" "strategy" $daemonSet }}:
    {{- if $isStorage }}
    # Its volume can be attached to one node only.
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
    {{- end }}
  selector:
    matchLabels:
      {{- include "cladding.selector" $name | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "cladding.labels" $ | nindent 8 }}
        {{- include "cladding.selector" $name | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
        prometheus.io/path: /metrics
    spec:
      serviceAccountName: {{ $component.account | default (printf "fission-%s" $name) }}
      {{- include "cladding.pod" $ | nindent 6 }}
      {{- if $isRouter }}
      terminationGracePeriodSeconds: {{ add $values.lingerSeconds $values.drainSeconds 5 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { svc: {{ $name }} }
      containers:
        - name: {{ $name }}
          command: [clad, serve, {{ $name }}]
          {{- include "cladding.container" $ | nindent 10 }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            {{- range list "common" $name }}
            {{- with include (print "cladding.settings." .) $ | fromYaml }}
            {{- include "cladding.env" . | trim | nindent 12 }}
            {{- end }}
            {{- end }}
          ports:
            - { name: health, containerPort: 8080 }
            {{- range $port, $number := $component.ports }}
            - { name: {{ $port }}, containerPort: {{ $number }} }
            {{- end }}
          # Ready once its caches have synced. Neither probe fails when the API server is away.
          readinessProbe:
            httpGet: { path: /readyz, port: health }
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: health }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml $values.resources | nindent 12 }}
          {{- if or $keyed $isStorage }}
          volumeMounts:
            {{- if $keyed }}
            - { name: keys, mountPath: /etc/cladding/keys, readOnly: true }
            {{- end }}
            {{- if $isStorage }}
            - { name: fission-storage, mountPath: /fission }
            {{- end }}
      volumes:
        {{- if $keyed }}
        - name: keys
          secret:
            secretName: {{ include "cladding.masterSecret" $ | quote }}
        {{- end }}
        {{- if $isStorage }}
        - name: fission-storage
          {{- if $.Values.persistence.enabled }}
          persistentVolumeClaim:
            claimName: {{ $.Values.persistence.existingClaim | default "fission-storage-pvc" | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- end }}
          {{- end }}
{{- if and (not $daemonSet) (or $autoscaled (gt $replicas 1)) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "cladding.selector" $name | nindent 6 }}
{{- end }}
{{- end }}
