{{- if eq (include "mode" .) "dynamic" }}
{{- $rules := include "rules" . | fromYaml }}
{{- $release := .Release.Name }}
{{- $home := .Release.Namespace }}
{{- $read := list "get" "list" "watch" }}

{{- range $component, $own := omit $rules.fission "storagesvc" }}
{{- $own = append $own (dict "apiGroups" (list "fission.io") "resources" (list "fissiontenants") "verbs" $read) }}
{{- if eq $component "executor" }}
{{- $own = append $own (dict "apiGroups" (list "" "apps") "resources" (list "pods" "services" "deployments") "verbs" $read) }}
{{- end }}
{{- include "grant" (list (printf "%s-%s-fission-cr-cluster" $release $component) "" $own $component $home) }}
{{- end }}

{{- $bindable := list }}
{{- range $role, $own := merge (omit $rules.kubernetes "router" "kubewatcher") $rules.pods }}
{{- $bindable = append $bindable (printf "fission-%s-tenant-workload" $role) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: {{ last $bindable }} }
rules: {{ toJson $own }}
{{- end }}

{{- $controller := include "tenantRules" $bindable | fromYamlArray }}
{{- include "grant" (list (print $release "-tenant-controller") "" $controller "tenant-controller" $home) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: { name: {{ $release }}-fission-tenant-workload-binding }
spec:
  matchConstraints:
    resourceRules:
      - { apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [rolebindings] }
  validations:
    - expression: >-
        !(object.roleRef.name in {{ toJson $bindable }}) || object.subjects.all(s, s.kind == "ServiceAccount" &&
        s.name in ["fission-fetcher", "fission-builder", "fission-executor", "fission-buildermgr"])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: { name: {{ $release }}-fission-tenant-workload-binding }
spec: { policyName: {{ $release }}-fission-tenant-workload-binding, validationActions: [Deny] }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: fission-tenant-seed
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  template:
    spec:
      restartPolicy: OnFailure
      serviceAccountName: fission-tenant-controller
      containers:
        - name: seed
          args: [--seedTenants]
          {{- include "container" . | nindent 10 }}
{{- end }}

{{- define "tenantRules" }}
- { apiGroups: [fission.io], resources: [fissiontenants, fissiontenants/status], verbs: [get, list, watch, create, update, patch, delete] }
- { apiGroups: [""], resources: [namespaces], verbs: [get, list, watch] }
- { apiGroups: ["", rbac.authorization.k8s.io], resources: [serviceaccounts, secrets, rolebindings], verbs: [create, delete] }
- { apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: {{ toJson . }}, verbs: [bind] }
{{- end }}
