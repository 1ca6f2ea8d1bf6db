{{- /* The Deployment of each component, and its PodDisruptionBudget. */}}
{{- $mcp := and .Values.mcp.enabled .Values.mcp | default dict }}
{{- $components := dict
  "buildermgr" (dict "values" .Values.buildermgr "keyed" true)
  "executor" (dict "values" .Values.executor "keyed" true "ports" (dict "http" 8888))
  "propagator" (dict "values" .Values.propagator)
  "router" (dict "values" .Values.router "keyed" true "ports" (dict "http" 8888 "internal" 8889))
  "storagesvc" (dict "values" .Values.storagesvc "keyed" true "ports" (dict "http" 8000))
  "tenantcontroller" (dict "values" .Values.tenantController "keyed" true "account" "fission-tenant-controller")
  "triggers" (dict "values" .Values.triggers "keyed" true "ports" (empty $mcp | ternary dict (dict "mcp" 8890)))
}}
{{- $store := include "cladding.store" . | fromJson }}
{{- if $store.enabled }}
{{- $_ := set $components "statestore" (dict "values" $store "keyed" true "ports" (dict "http" 8891)) }}
{{- end }}
{{- $takeover := include "cladding.takeover" . }}
{{- $unsigned := include "cladding.settings.unsigned" . | fromYaml }}
{{- range $name, $component := $components }}
{{- $values := $component.values }}
{{- $extra := include "cladding.extra" (list $.Values $values) | fromJson }}
{{- $isRouter := eq $name "router" }}
{{- $isStorage := eq $name "storagesvc" }}
{{- $isStore := eq $name "statestore" }}
{{- $onSqlite := and $isStore (not $store.isExternal) }}
{{- $daemonSet := and $isRouter $values.deployAsDaemonSet }}
{{- $autoscaled := and $isRouter (not $daemonSet) $values.autoscaling.enabled }}
{{- $onS3 := and $isStorage (include "cladding.onS3" $) }}
{{- $s3 := and $onS3 $.Values.persistence.s3 | default dict }}
{{- $replicas := int $values.replicas }}
{{- $servesTools := and (eq $name "triggers") $mcp }}
{{- if $servesTools }}
{{- $replicas = max $replicas ($mcp.replicas | default 1) | int }}
{{- end }}
{{- $login := and (or $isRouter $servesTools) $.Values.authentication.enabled $.Values.authentication }}
{{- $kafkaTls := and (has $name (list "statestore" "triggers")) $.Values.kafka.enabled ($.Values.kafka.authentication).tls | default dict }}
{{- $tracing := and (has $name (list "router" "executor")) $.Values.openTelemetry.otlpCollectorEndpoint $.Values.openTelemetry | default dict }}
{{- $keyed := and $component.keyed $.Values.internalAuth.enabled }}
{{- $access := and $isStorage (not $onS3) $.Values.persistence.enabled $.Values.persistence.accessMode | toString }}
{{- $overlaps := and $takeover (ne $access "ReadWriteOncePod") }}
{{- /* Fission's chart sets `replicas` even on an autoscaled router. If this chart dropped the field, Helm would reset it to 1. */}}
{{- $live := and $autoscaled (lookup "apps/v1" "Deployment" $.Release.Namespace $name) | default dict }}
{{- $counted := and $live (or $takeover (dig "metadata" "annotations" "cladding.dev/keeps-count" "" $live)) }}
---
apiVersion: apps/v1
kind: {{ ternary "DaemonSet" "Deployment" $daemonSet }}
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" $ | nindent 4 }}
    {{- include "cladding.selector" $name | nindent 4 }}
  {{- if $counted }}
  annotations:
    cladding.dev/keeps-count: "true"
  {{- end }}
spec:
  {{- if $counted }}
  replicas: {{ $live.spec.replicas }}
  {{- else if not (or $daemonSet $autoscaled) }}
  replicas: {{ $replicas }}
  {{- end }}
  {{- if and $takeover (or $isRouter $isStorage) }}
  # Fission's servers stop listening as soon as they get SIGTERM. This delay keeps Fission's pod running while the tenant
  # controller points the Service at Cladding's pod. It is long enough for a busy cluster and a restart of that controller.
  minReadySeconds: 45
  {{- end }}
  {{ ternary "updateStrategy" "strategy" $daemonSet }}:
    {{- if or $onSqlite (and $isStorage (not $onS3) (not $overlaps)) }}
    # The volume can be attached to only one node at a time.
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: { maxSurge: {{ empty $takeover | ternary 1 "100%" }}, maxUnavailable: 0 }
    {{- end }}
  selector:
    matchLabels:
      {{- include "cladding.selector" $name | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $labels := print (include "cladding.labels" $) "\n" (include "cladding.selector" $name) | fromYaml }}
        {{- mergeOverwrite $extra.podLabels $labels | toYaml | nindent 8 }}
      annotations:
        {{- $annotations := include "cladding.scrape" $ | fromYaml }}
        {{- if $onSqlite }}
        {{- /* Velero has the store write its snapshots just before it copies the volume. */}}
        {{- $_ := set $annotations "pre.hook.backup.velero.io/command" (list "clad" "snapshot-store" | toJson) }}
        {{- $_ := set $annotations "pre.hook.backup.velero.io/timeout" "30m" }}
        {{- else if and $isStore $store.external.dsn }}
        {{- $_ := set $annotations "checksum/dsn" (sha256sum $store.external.dsn) }}
        {{- end }}
        {{- mergeOverwrite $annotations $extra.podAnnotations | toYaml | nindent 8 }}
        {{- if $s3.accessKeyId }}
        # A process reads its environment only at startup, so this checksum restarts the pod when the keys change.
        checksum/s3: {{ print $s3.accessKeyId $s3.secretAccessKey | sha256sum | quote }}
        {{- end }}
        {{- with $tracing.otlpHeaders }}
        checksum/otlp: {{ sha256sum . | quote }}
        {{- end }}
    spec:
      serviceAccountName: {{ $component.account | default (printf "fission-%s" $name) }}
      {{- include "cladding.pod" $ | nindent 6 }}
      {{- if $isRouter }}
      terminationGracePeriodSeconds: {{ add $values.lingerSeconds $values.drainSeconds 20 }}
      {{- end }}
      {{- if and $takeover (eq $access "ReadWriteOnce") }}
      # The pod must start on the node where Fission's storagesvc has the volume. If there is no such pod, any node matches.
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { svc: {{ $name }} }
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { svc: {{ $name }} }
      containers:
        - name: {{ $name }}
          command: [clad, serve, {{ $name }}{{ if $isRouter }}, --check-auth{{ else if eq $name "triggers" }}, --follow-pins{{ end }}]
          {{- include "cladding.container" $ | nindent 10 }}
          env:
            {{- $env := include "cladding.componentEnv" (dict "root" $ "name" $name "s3" $s3 "tracing" $tracing "unsigned" (and $keyed $unsigned)) }}
            {{- include "cladding.withExtraEnv" (list $env $extra) | nindent 12 }}
          {{- with $extra.extraEnvFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - { name: health, containerPort: 8080 }
            {{- range $port, $number := $component.ports }}
            - { name: {{ $port }}, containerPort: {{ $number }} }
            {{- end }}
          # The pod is ready when its caches have synced. Neither probe fails while the API server is unavailable.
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
          volumeMounts:
            - { name: metrics, mountPath: /etc/cladding/metrics, readOnly: true }
            {{- if $keyed }}
            - { name: keys, mountPath: /etc/cladding/keys, readOnly: true }
            {{- end }}
            {{- if $login }}
            - { name: login, mountPath: /etc/cladding/login, readOnly: true }
            {{- end }}
            {{- if $kafkaTls.enabled }}
            - { name: kafka, mountPath: /etc/cladding/kafka, readOnly: true }
            {{- end }}
            {{- if $isStorage }}
            - { name: fission-storage, mountPath: /fission }
            {{- end }}
            {{- if $onSqlite }}
            - { name: store, mountPath: /var/lib/statestore }
            {{- end }}
            {{- with $extra.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: metrics
          secret: { secretName: cladding-metrics }
        {{- if $keyed }}
        - name: keys
          secret:
            secretName: {{ include "cladding.masterSecret" $ | quote }}
        {{- end }}
        {{- with $login }}
        {{- $secret := .existingSecret | default "router" }}
        - name: login
          projected:
            sources:
              {{- if $isRouter }}
              - secret:
                  name: {{ quote $secret }}
                  items: [{ key: username, path: username }, { key: password, path: password }]
              {{- end }}
              - secret:
                  name: {{ empty .jwtSigningKey | ternary $secret "router-signing-key" | quote }}
                  items: [{ key: jwtSigningKey, path: jwtSigningKey }]
        {{- end }}
        {{- if $kafkaTls.enabled }}
        - name: kafka
          secret:
            secretName: {{ $kafkaTls.existingSecret | default "mqtrigger-kafka-secrets" | quote }}
        {{- end }}
        {{- if $isStorage }}
        - name: fission-storage
          {{- if and $.Values.persistence.enabled (not $onS3) }}
          persistentVolumeClaim:
            claimName: {{ $.Values.persistence.existingClaim | default "fission-storage-pvc" | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- end }}
        {{- if $onSqlite }}
        - name: store
          {{- with $store.claim }}
          persistentVolumeClaim:
            claimName: {{ quote . }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- end }}
        {{- with $extra.extraVolumes }}
        {{- toYaml . | nindent 8 }}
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
