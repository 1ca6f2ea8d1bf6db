{{- /* The NetworkPolicy of each component. The tenant controller creates the policies for tenants' pods. */}}
{{- if .Values.networkPolicy.enabled }}
{{- /*
These ports are open to every source. All except the router's 8888 require a signature or a token. Fetchers call storage,
and KEDA connectors call the router's 8889. The CLI connects through the API server's proxy, and there is no portable way
to name that proxy's address in a policy.
*/}}
{{- $open := dict
  "buildermgr" list
  "executor" list
  "propagator" list
  "router" (list 8888 8889)
  "statestore" list
  "storagesvc" (list 8000)
  "tenantcontroller" (list 8080)
  "triggers" (empty .Values.mcp.enabled | ternary list (list 8890))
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
    # For Prometheus: every pod that is outside the tenants' namespaces and is not a function pod.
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
