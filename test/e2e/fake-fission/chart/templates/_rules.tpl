{{- define "rules" }}
{{- $read := "get, list, watch" }}
{{- $write := "get, list, watch, create, update, patch, delete" }}
fission:
  executor:
    - { apiGroups: [fission.io], resources: [environments, functions, packages, functions/status], verbs: [{{ $write }}] }
  buildermgr:
    - { apiGroups: [fission.io], resources: [environments, functions, packages, functions/status, packages/status], verbs: [{{ $write }}] }
  router:
    - { apiGroups: [fission.io], resources: [environments, functions, packages, httptriggers, httptriggers/status], verbs: [{{ $write }}] }
  timer:
    - { apiGroups: [fission.io], resources: [environments, functions, packages, timetriggers, timetriggers/status], verbs: [{{ $write }}] }
  kubewatcher:
    - { apiGroups: [fission.io], resources: [environments, functions, packages, kuberneteswatchtriggers, kuberneteswatchtriggers/status], verbs: [{{ $write }}] }
  storagesvc:
    - { apiGroups: [fission.io], resources: [packages], verbs: [get, list] }
kubernetes:
  executor:
    - { apiGroups: [""], resources: [pods, services, serviceaccounts], verbs: [{{ $write }}] }
    - { apiGroups: [""], resources: [secrets, configmaps], verbs: [{{ $read }}] }
    - { apiGroups: [apps], resources: [deployments, deployments/scale, replicasets], verbs: [{{ $write }}] }
    - { apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [{{ $write }}] }
  buildermgr:
    - { apiGroups: [""], resources: [pods, services], verbs: [{{ $write }}] }
    - { apiGroups: [""], resources: [secrets, configmaps], verbs: [{{ $read }}] }
    - { apiGroups: [apps], resources: [deployments], verbs: [list, create, delete] }
  router:
    - { apiGroups: [""], resources: [services], verbs: [{{ $read }}] }
    - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [{{ $read }}] }
  kubewatcher:
    - { apiGroups: [""], resources: [services], verbs: [{{ $read }}] }
pods:
  fetcher:
    - { apiGroups: [fission.io], resources: [packages], verbs: [get] }
    - { apiGroups: [""], resources: [secrets, configmaps, serviceaccounts], verbs: [get] }
  fetcher-websocket:
    - { apiGroups: [""], resources: [pods], verbs: [get] }
    - { apiGroups: [""], resources: [events], verbs: [{{ $read }}, create, update, patch] }
  builder:
    - { apiGroups: [fission.io], resources: [packages], verbs: [get] }
    - { apiGroups: [""], resources: [secrets, configmaps], verbs: [get] }
{{- end }}

{{/* A role and its binding. Takes: name, namespace (empty for the whole cluster), rules, account, its namespace. */}}
{{- define "grant" }}
{{- $kind := index . 1 | empty | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" (index . 0) }}
{{- with index . 1 }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules: {{ index . 2 | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ index . 0 }} }
subjects: [{ kind: ServiceAccount, name: fission-{{ index . 3 }}, namespace: {{ index . 4 }} }]
{{- end }}
