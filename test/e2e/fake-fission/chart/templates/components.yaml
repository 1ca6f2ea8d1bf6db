{{- define "components" }}
router:
  args: [--routerPort, "8888"]
  labels: { svc: router, application: fission-router }
  probe: { httpGet: { path: /readyz, port: 8888 } }
executor:
  args: [--executorPort, "8888"]
  probe: { httpGet: { path: /readyz, port: 8888 } }
buildermgr:
  args: [--builderMgr]
storagesvc:
  args: [--storageServicePort, "8000"]
  labels: { svc: storagesvc, application: fission-storage }
  probe: { httpGet: { path: /healthz, port: 8000 } }
  mountPath: /fission
  volume:
    name: fission-storage
    {{- if .Values.persistence.enabled }}
    persistentVolumeClaim: { claimName: {{ .Values.persistence.existingClaim | default "fission-storage-pvc" }} }
    {{- else }}
    emptyDir: {}
    {{- end }}
timer:
  args: [--timer]
kubewatcher:
  args: [--kubewatcher]
webhook:
  args: [--webhookPort, "9443"]
  labels: { svc: webhook-service, application: fission-webhook }
  probe: { tcpSocket: { port: 9443 } }
  mountPath: /certs
  volume: { name: serving-certs, secret: { secretName: fission-webhook-certs } }
{{- if eq (include "mode" .) "dynamic" }}
tenantcontroller:
  args: [--tenantController]
  account: fission-tenant-controller
{{- end }}
{{- end }}

{{- range $name, $it := include "components" . | fromYaml }}
{{- $labels := $it.labels | default (dict "svc" $name) }}
{{- $account := $it.account | default (print "fission-" $name) }}
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: {{ $account }}, namespace: {{ $.Release.Namespace }} }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{ merge (include "chart" $ | fromYaml) $labels | toJson }}
spec:
  replicas: 1
  selector: { matchLabels: {{ toJson $labels }} }
  template:
    metadata: { labels: {{ toJson $labels }} }
    spec:
      serviceAccountName: {{ $account }}
      securityContext: { runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001 }
      containers:
        - name: {{ $name }}
          args: {{ toJson $it.args }}
          {{- include "container" $ | nindent 10 }}
          {{- with $it.probe }}
          readinessProbe: {{ merge . (dict "periodSeconds" 1 "failureThreshold" 30) | toJson }}
          {{- end }}
          {{- with $it.volume }}
          volumeMounts: [{ name: {{ .name }}, mountPath: {{ $it.mountPath }} }]
      volumes: [{{ toJson . }}]
          {{- end }}
{{- end }}
