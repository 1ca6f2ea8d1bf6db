{{- $host := printf "webhook-service.%s.svc" .Release.Namespace }}
{{- $ca := genCA "fission-webhook-ca" 30 }}
{{- $cert := genSignedCert $host nil (list $host) 30 $ca }}
apiVersion: v1
kind: Secret
metadata: { name: fission-webhook-certs, labels: { {{ include "chart" . }} } }
data:
  tls.crt: {{ b64enc $cert.Cert }}
  tls.key: {{ b64enc $cert.Key }}

{{- $validated := list "environment" "function" "package" "kuberneteswatchtrigger" "messagequeuetrigger" }}
{{- range $verb, $kinds := dict "mutat" (list "package") "validat" $validated }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ title $verb }}ingWebhookConfiguration
metadata: { name: fission-{{ $verb }}ing-webhooks, labels: { {{ include "chart" $ }} } }
webhooks:
  {{- range $kinds }}
  - name: {{ trunc 1 $verb }}{{ . }}.fission.io
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
    clientConfig:
      caBundle: {{ b64enc $ca.Cert }}
      service: { name: webhook-service, namespace: {{ $.Release.Namespace }}, path: /{{ $verb }}e-fission-io-v1-{{ . }} }
    rules: [{ apiGroups: [fission.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [{{ . }}s] }]
  {{- end }}
{{- end }}
