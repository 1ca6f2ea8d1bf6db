# This chart installs only the propagator, which copies shared Secrets between namespaces.
# See docs/guides/operators/propagation-alone.md.

propagation:
  # The namespaces that share or receive Secrets. They must exist. The propagator cannot read Secrets in any other namespace.
  namespaces: []

# The registry that holds Cladding's image. The propagator runs the image `<repository>/<image>:<imageTag>`, which is the same
# image that the chart `cladding` uses.
repository: localhost
# The name of the image within the registry.
image: cladding
# The tag of the image. If it is empty, the chart's `appVersion` is used.
imageTag: ""
# The pull policy for the image.
pullPolicy: IfNotPresent
# Pull Secrets for the propagator's pods, as a list of `{name: ...}`.
imagePullSecrets: []

crds:
  # Installs the three CRDs. An uninstall keeps them.
  install: true
# Adds the kinds ConnectionSecretPropagation and ConfigMapPropagation to Kubernetes' `view`, `edit` and `admin` roles.
aggregateRoles: true

propagator:
  # The number of replicas. One is the leader, and the others are on standby.
  replicas: 1
  # The container's resource requests and limits.
  resources:
    requests: { cpu: 10m, memory: 64Mi }

# The security context of the propagator's pods. On OpenShift, set both fields to `null`.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
# The node selector of the propagator's pods.
nodeSelector: {}
# The tolerations of the propagator's pods.
tolerations: []
# The PriorityClass of the propagator's pods.
priorityClassName: ""

# Extra labels for the propagator's pods. They cannot replace the chart's own labels.
podLabels: {}
# Extra annotations for the propagator's pods.
podAnnotations: {}
# Extra environment variables, in the format of a container's `env`. Each replaces a variable of the chart with the same name.
extraEnv: []
# Secrets and ConfigMaps with extra environment variables, in the format of a container's `envFrom`.
extraEnvFrom: []
# Extra volumes, in the format of a pod's `volumes`.
extraVolumes: []
# Mounts for the extra volumes, in the format of a container's `volumeMounts`.
extraVolumeMounts: []
