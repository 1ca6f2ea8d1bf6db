propagation:
  # The namespaces that share or receive Secrets. They must exist. The propagator has no rights in any other.
  namespaces: []

# The image is <repository>/<image>:<imageTag>, the same as for the whole of Cladding.
repository: localhost
# The image's name within the registry.
image: cladding
# Empty means the chart's appVersion.
imageTag: ""
# For that image.
pullPolicy: IfNotPresent
# As a list of {name: ...}.
imagePullSecrets: []

crds:
  # Installs the ConnectionSecretPropagation CRD, which an uninstall leaves.
  install: true
# Adds that kind to Kubernetes' view, edit and admin roles.
aggregateRoles: true

propagator:
  # One leads, and the others stand by.
  replicas: 1
  # The container's requests and limits.
  resources:
    requests: { cpu: 10m, memory: 64Mi }

# On OpenShift, set both to null.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
# Labels of the nodes that it may run on.
nodeSelector: {}
# Taints that it tolerates.
tolerations: []
# Its PriorityClass.
priorityClassName: ""

# Labels of its pods. Those that the chart sets cannot be replaced.
podLabels: {}
# Annotations of the same.
podAnnotations: {}
# Further variables, as a container's `env`. One replaces the chart's of the same name.
extraEnv: []
# Secrets and ConfigMaps with further variables, as a container's `envFrom`.
extraEnvFrom: []
# Further volumes, as a pod's `volumes`.
extraVolumes: []
# Where those are mounted, as a container's `volumeMounts`.
extraVolumeMounts: []
