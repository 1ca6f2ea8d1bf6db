{{- define "services" }}
router:
  type: {{ .Values.routerServiceType }}
  selector: { svc: router }
  ports: [{ name: http, port: 80, targetPort: 8888{{ if eq .Values.routerServiceType "NodePort" }}, nodePort: {{ .Values.routerPort }}{{ end }} }]
router-internal:
  selector: { svc: router }
  ports: [{ name: internal, port: 8889, targetPort: 8889 }]
executor:
  selector: { svc: executor }
  ports: [{ port: 80, targetPort: 8888 }]
storagesvc:
  selector: { svc: storagesvc }
  ports: [{ port: 80, targetPort: 8000 }]
webhook-service:
  selector: { svc: webhook-service }
  ports: [{ port: 443, targetPort: 9443 }]
{{- end }}

{{- $applications := dict "router" "fission-router" "storagesvc" "fission-storage" "webhook-service" "fission-webhook" }}
{{- range $name, $spec := include "services" . | fromYaml }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels:
    {{ include "chart" $ }}
    svc: {{ $name }}
    {{- with get $applications $spec.selector.svc }}
    application: {{ . }}
    {{- end }}
spec: {{ toJson $spec }}
{{- end }}
