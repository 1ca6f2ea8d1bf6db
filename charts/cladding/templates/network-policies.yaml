{{- /* Who may connect to each component. The tenant controller makes the policies of tenants' pods. */}}
{{- if .Values.networkPolicy.enabled }}
{{- /*
Open to all. Each but the router's 8888 asks for a signature or a token. Fetchers call storage, KEDA connectors call the
router's 8889, and the CLI comes through the API server's proxy, whose address no policy can name on every network.
*/}}
{{- $open := dict
  "buildermgr" list
  "executor" list
  "propagator" list
  "router" (list 8888 8889)
  "storagesvc" (list 8000)
  "tenantcontroller" (list 8080)
  "triggers" (empty (.Values.mcp).enabled | ternary list (list 8890))
}}
{{- range $name, $ports := $open }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cladding-{{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "cladding.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: { svc: {{ $name }}, app.kubernetes.io/name: cladding }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
    # Prometheus: any pod outside tenants' namespaces that is no function's.
    - ports: [{ port: 8080, protocol: TCP }]
      from:
        - namespaceSelector:
            matchExpressions:
              - { key: fission.io/enabled, operator: NotIn, values: ["true"] }
              - { key: cladding.dev/tenant, operator: DoesNotExist }
          podSelector:
            matchExpressions: [{ key: executorType, operator: DoesNotExist }]
        {{- with $.Values.networkPolicy.metricsFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- range $ports }}
    - ports: [{ port: {{ . }}, protocol: TCP }]
    {{- end }}
{{- end }}
{{- end }}
