# The defaults isolate tenants from each other. Values that Fission's chart also has keep Fission's names.
# To run two routers and two executors, add `-f values-recommended.yaml`.

# The registry that holds Cladding's image. Every component, the fetcher sidecar and the built-in Node.js and binary
# runtimes run the image `<repository>/<image>:<imageTag>`. The default matches the name that `npm run image` gives it.
repository: localhost
# The name of the image within the registry.
image: cladding
# The tag of the image. If it is empty, the chart's `appVersion` is used.
imageTag: ""
# The full name of the image of the built-in Python runtime. If it is empty, `<repository>/<image>-python:<imageTag>` is
# used. Only Environments with `runtime.name: python` pull it.
pythonImage: ""
# The pull policy for Cladding's image and for the images of runtimes.
pullPolicy: IfNotPresent
# Pull Secrets for the components' pods, as a list of `{name: ...}`. Function pods use the `imagepullsecret` of their
# Environment instead.
imagePullSecrets: []

# Which namespaces are tenants, and what a tenant gets by default. See docs/concepts/tenancy.md.
tenancy:
  # How tenants are chosen.
  # `dynamic` serves every FissionTenant, and needs no restart when they change. The components can read `fission.io`
  # objects cluster-wide.
  # `static` serves `defaultNamespace` and `additionalFissionNamespaces`. The serving components have no cluster-wide
  # permissions, and they restart when you change the list.
  # `cluster` serves every namespace except Kubernetes' own, Cladding's, and those labelled `fission.io/enabled=false`.
  # The components can then read the Secrets and manage the pods of all those namespaces, and anyone who can create a
  # namespace can claim routes. Use it only if all teams trust each other and the platform.
  mode: dynamic
  # Restricts the tenant controller to namespaces that an administrator has labelled `fission.io/enabled=true`.
  # `clad tenant enable` sets that label. This value has no effect in `cluster` mode.
  requireNamespaceLabel: true
  # Adds the `fission.io` kinds to Kubernetes' `view`, `edit` and `admin` roles, so that a namespace's members can use them.
  aggregateRoles: true
  # Settings for tenants whose FissionTenant does not override them. Changing them restarts Cladding's components, but no
  # function pod.
  defaults:
    # The default budget. In each field, 0 means no limit. See docs/guides/operators/tenants.md#set-a-budget.
    budget:
      # The most pods that can have one of the tenant's functions loaded. This also limits the size of each warm pool.
      functionPods: 200
      # The most running requests, waiting requests and open WebSockets, on each router.
      concurrentRequests: 2000
      # The most requests per second, on each router.
      requestsPerSecond: 0
      # The most builds that can run at the same time.
      concurrentBuilds: 0
      # The largest total size of the tenant's archives.
      archiveBytes: 5Gi
      # The most `fission.io` objects, of all kinds together.
      objects: 25000
      # The largest total size of the tenant's `fission.io` objects.
      objectBytes: 128Mi
      # The most async calls that wait or run.
      queuedCalls: 100000
      # The largest total size of the tenant's async calls, their results and its stored logs.
      storeBytes: 512Mi
    # How long the state store keeps a tenant's data. See docs/guides/operators/state-store.md#budgets-and-retention.
    retention:
      # The log of a function's pod. With "0", no log is stored.
      logs: 7d
      # An async call that has succeeded or was cancelled.
      results: 24h
      # An async call that has failed for good.
      deadLetters: 14d
    # Exceptions that are granted to every tenant. The fields are those of `spec.allow` in a FissionTenant.
    # See docs/guides/operators/tenants.md#grant-an-exception.
    allow: {}
    # The spec of a ResourceQuota that Cladding creates in each namespace where a tenant's pods run.
    resourceQuota: {}
    # The spec of a LimitRange that Cladding creates in each namespace where a tenant's pods run.
    limitRange: {}

# A namespace to serve in `static` mode. In `dynamic` mode, the installer Job makes it a tenant once, unless
# `tenantController.seedExistingNamespaces` is off.
defaultNamespace: default
# More namespaces, which are treated like `defaultNamespace`.
additionalFissionNamespaces: []
# Deprecated: use `spec.functionNamespace` in a FissionTenant. The namespace in which the function pods of the tenant
# `default` run. Outside `static` mode, the value is only copied into that tenant when the installer Job creates it.
functionNamespace: ""
# Deprecated: use `spec.builderNamespace` in a FissionTenant. It works like `functionNamespace`, for builder pods.
builderNamespace: ""
# Creates the namespaces that the four values above and `propagation.namespaces` name, if they are missing. Cladding never
# deletes them.
createNamespace: true

crds:
  # Lets the installer Job apply the CRDs before each install and upgrade. Turn it off to apply the folder `crds/` yourself.
  install: true

# Replacing a running Fission. See docs/guides/operators/upgrade.md.
takeover:
  # Runs the hooks that take over a running Fission. With Helm and Flux, the chart detects Fission without this value.
  # Argo CD and `helm template` cannot read the cluster, so with them, set it until you have run `clad upgrade finish`.
  enabled: false
  # The codes of the blockers from `clad upgrade check` that you accept.
  accept: []

# Signatures on the calls between components. See docs/guides/operators/keys.md.
internalAuth:
  # Signs and verifies every call between components. If it is off, any pod can call any function and read any archive.
  enabled: true
  # The name of a Secret in the release's namespace that has the master key in its entry `secret`. If you set neither this
  # value nor `secret`, the installer Job generates a key once, into the Secret `fission-internal-auth`.
  existingSecret: ""
  # The master key itself. Helm stores it with the release's values, so prefer `existingSecret`.
  secret: ""
  # A second master key whose signatures are also accepted, for use during a rotation. It requires `secret`.
  oldSecret: ""
  # Lets storage accept the four-field signatures that Fission's CLI sends.
  acceptStockCli: true
  # Accepts unsigned requests while you turn `enabled` on. If it is unset, an upgrade with Helm or Flux accepts them for ten
  # minutes. With Argo CD and `helm template`, set it to `true` for the rollout and to `false` afterwards.
  acceptUnsigned: null

# Cladding's alerts, for the Prometheus Operator. See docs/reference/metrics.md#alerts.
prometheusRule:
  # Installs the alerts as a PrometheusRule.
  enabled: false
  # The labels by which your Prometheus selects PrometheusRules.
  labels: {}

# A monitor that scrapes every component, for the Prometheus Operator. See docs/guides/operators/monitoring.md.
serviceMonitor:
  # Installs a ServiceMonitor.
  enabled: false
  # The namespace of the ServiceMonitor. If it is empty, the release's namespace is used.
  namespace: ""
  # The labels by which your Prometheus selects ServiceMonitors.
  additionalServiceMonitorLabels: {}

# An alternative to `serviceMonitor` that needs no Service.
podMonitor:
  # Installs a PodMonitor, unless `serviceMonitor.enabled` is also on.
  enabled: false
  # The namespace of the PodMonitor. If it is empty, the release's namespace is used.
  namespace: ""
  # The labels by which your Prometheus selects PodMonitors.
  additionalPodMonitorLabels: {}

grafana:
  # The namespace in which Grafana's sidecar looks for dashboards.
  namespace: monitoring
  dashboards:
    # Installs Cladding's dashboard as a ConfigMap.
    enable: false

# Traces of calls and cold starts. See docs/guides/operators/monitoring.md#export-traces.
openTelemetry:
  # The `host:port` of a collector that accepts OTLP over gRPC. If it is empty, no traces are exported.
  otlpCollectorEndpoint: ""
  # Connects to the collector without TLS, unless the endpoint begins with `https://`.
  otlpInsecure: true
  # Headers to send with each export, as comma-separated `name=value` pairs. Helm stores them with the release's values.
  otlpHeaders: ""
  # The name of a Secret that has those headers in its entry `otlpHeaders`. Use it in place of `otlpHeaders`.
  existingSecret: ""
  # The sampler: `always_on`, `always_off` or `traceidratio`. With the prefix `parentbased_`, the caller's sampling decision
  # takes precedence.
  tracesSampler: parentbased_traceidratio
  # The fraction of traces that a `traceidratio` sampler keeps.
  tracesSamplingRate: "0.1"

# Network isolation between tenants. See docs/concepts/security.md#network-policies.
networkPolicy:
  # Creates NetworkPolicies for Cladding's components, and for each tenant's function and builder pods.
  enabled: true
  # IP ranges that function pods, builder pods and queue triggers cannot connect to, except for DNS. The defaults are the
  # clouds' metadata services. If the list is empty, tenants' policies have no egress rules.
  blockedRanges:
    - 169.254.0.0/16
    - 100.100.100.200/32
    - 168.63.129.16/32
    - fd00:ec2::/64
    - fd20:ce::254/128
    - fd00:c1::a9fe:a9fe/128
  # TCP ports that function pods can connect to at every address. If it is unset, there are none, except on Cilium. There the
  # chart opens the API server's port, because Cilium does not match an `ipBlock` against nodes.
  openPorts: null
  # NetworkPolicy peers that can scrape port 8080. Pods in namespaces that are not tenants can always scrape it.
  metricsFrom:
    - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: default } }
      podSelector: { matchLabels: { app.kubernetes.io/name: prometheus } }

propagation:
  # Namespaces that share or receive Secrets but are not tenants. The propagator can read and change their Secrets.
  namespaces: []

# The type of the router's public Service.
routerServiceType: LoadBalancer
# The node port of the router's public Service, if its type is `NodePort`.
routerPort: 31314
# Shows the cause of a router error to callers that send `X-Fission-Debug: true`. The cause can quote a tenant's code.
debugEnv: false

# Tokens for the callers of routes. See docs/guides/operators/routing.md#require-a-token.
authentication:
  # Requires a token from every caller of the public router. A caller gets a token by logging in with a user name and a
  # password. The installer Job generates the password once, into the Secret `router`.
  enabled: false
  # The path at which callers log in. No route can use this path.
  authUriPath: /auth/login
  # The user name for logging in.
  authUsername: admin
  # A key that signs the tokens, in place of the generated key. Helm stores it with the release's values.
  jwtSigningKey: ""
  # The lifetime of a token, in seconds.
  jwtExpiryTime: 120
  # The `iss` claim of the tokens.
  jwtIssuer: fission
  # The name of your own Secret, with the entries `username`, `password` and `jwtSigningKey`. If you set it, nothing is generated.
  existingSecret: ""

forwarder:
  # Runs a pod through which tenants' members reach storage and the router with a port-forward. Use it if the API server
  # cannot connect to pods, as in a private GKE cluster. See docs/guides/authors/troubleshooting.md.
  enabled: false

gatewayAPI:
  # Creates an HTTPRoute for each HTTPTrigger whose provider is `gateway`. The cluster must have the Gateway API's CRDs.
  enabled: false

# The router receives HTTP requests, and forwards them to function pods.
router:
  # The number of routers. All of them serve requests. With more than one, the chart adds a PodDisruptionBudget.
  replicas: 1
  # Runs one router on every node, and ignores `replicas`.
  deployAsDaemonSet: false
  autoscaling:
    # Scales the routers by their CPU use, and ignores `replicas`. The cluster must have the metrics API.
    enabled: false
    # The smallest number of routers.
    minReplicas: 2
    # The largest number of routers.
    maxReplicas: 10
    # The target CPU use, as a percentage of the CPU request.
    targetCPUUtilizationPercentage: 80
  # Annotations for the public Service, for example to configure a cloud's load balancer.
  svcAnnotations: {}
  # The port of the Service `router-internal`.
  internalPort: 8889
  # How many seconds a stopping router continues to accept connections, so that Services and load balancers can remove it.
  lingerSeconds: 5
  # How many seconds a stopping router then waits for open requests. Keep it above your longest `functionTimeout`.
  drainSeconds: 65
  # The most connections on each of a router's listeners, and the most open requests. See docs/reference/limits.md#a-full-router.
  maxConnections: 20000
  # The most HTTPTriggers that are served for one tenant. Further triggers report `TooManyRoutes`.
  maxRoutesPerTenant: 20000
  # Matches routes against the path without decoding it, so that `%2F` does not end a segment.
  useEncodedPath: false
  # Logs a line for every request.
  displayAccessLog: false
  # Sends the router's own errors as JSON. If it is off, they are plain text.
  structuredErrors: true
  # What the router needs for routes that have `--auth oidc`. See docs/guides/operators/routing.md#list-oidc-issuers.
  oidc:
    # The issuers whose tokens routes can accept, such as `[{issuer: "https://accounts.example.com"}]`. An entry can also
    # have `ca`, the PEM certificates of a private CA, and `jwksUri`, for an issuer that has no discovery document.
    issuers: []
  # What tenants can put into the Ingresses and HTTPRoutes that Cladding creates for them in the release's namespace.
  # See docs/guides/operators/routing.md#control-ingresses-and-httproutes.
  expose:
    # Annotations that tenants can set, in addition to the few that are always allowed. A final `*` matches any suffix. Tenants
    # can give these annotations any value, so list only those that you would trust every tenant with.
    allowedAnnotations: []
    # The TLS Secrets in the release's namespace, each with the tenants that can use it, such as `{wildcard-tls: [shop]}`.
    # The list `["*"]` allows every tenant.
    tlsSecrets: {}
    # Exposes only the hosts and paths that a tenant was given with `clad tenant enable --own` or `--allow-exposed-hosts`.
    requireOwnership: true
  # The container's resource requests and limits.
  resources:
    requests: { cpu: 100m, memory: 96Mi }

# The executor starts and stops function pods.
executor:
  # The number of replicas. One is the leader, and the others forward requests to it.
  replicas: 1
  # Pods that are loaded before any request. See docs/guides/authors/warm-pods.md.
  provisionedConcurrency:
    # Whether Functions and aliases get the pods that their `provisionedConcurrency` asks for.
    enabled: true
    # The most provisioned pods of one Function or alias.
    maxPerFunction: 20
    # The most provisioned pods of one tenant. They also take at most four fifths of the tenant's `functionPods` budget.
    maxPerTenant: 100
    # The most pods that one function starts at the same time while no request waits for them.
    maxInflightPerFunction: 4
  # The container's resource requests and limits.
  resources:
    requests: { cpu: 50m, memory: 96Mi }

# The build manager builds source Packages.
buildermgr:
  # The longest time that one build can take, in seconds.
  timeoutSeconds: 1800
  # How many seconds a Package's archive can be missing, for example during a restore, before it is built again from its source.
  rebuildAfterSeconds: 300
  # The number of replicas. One is the leader, and the others are on standby.
  replicas: 1
  # The container's resource requests and limits.
  resources:
    requests: { cpu: 10m, memory: 64Mi }

# The tenant controller gives each tenant its permissions and keys.
tenantController:
  # In `dynamic` mode, makes tenants of `defaultNamespace` and `additionalFissionNamespaces`. An upgrade does not bring back a
  # tenant that you have disabled.
  seedExistingNamespaces: true
  # The number of replicas. One is the leader, and the others are on standby.
  replicas: 1
  # The container's resource requests and limits.
  resources:
    requests: { cpu: 10m, memory: 64Mi }

# This component runs timers, watches, queue consumers and canaries.
triggers:
  # The number of replicas. One is the leader, and the others are on standby. 0 turns all of these triggers off.
  replicas: 1
  # The container's resource requests and limits.
  resources:
    requests: { cpu: 10m, memory: 64Mi }

# Queue triggers that use KEDA. See docs/guides/authors/keda.md.
mqt_keda:
  # Creates a connector for each MessageQueueTrigger whose `mqtkind` is `keda`. You must install KEDA yourself.
  enabled: true
  # The connector's image for each kind of broker.
  connector_images:
    kafka: { image: ghcr.io/fission/keda-kafka-http-connector, tag: v0.20 }
    rabbitmq: { image: ghcr.io/fission/keda-rabbitmq-http-connector, tag: v0.17 }
    awskinesis: { image: ghcr.io/fission/keda-aws-kinesis-http-connector, tag: v0.19 }
    aws_sqs: { image: ghcr.io/fission/keda-aws-sqs-http-connector, tag: v0.20 }
    nats_steaming: { image: ghcr.io/fission/keda-nats-streaming-http-connector, tag: v0.20 }
    nats_jetstream: { image: ghcr.io/fission/keda-nats-jetstream-http-connector, tag: v0.12 }
    gcp_pubsub: { image: ghcr.io/fission/keda-gcp-pubsub-http-connector, tag: v0.14 }
    redis: { image: ghcr.io/fission/keda-redis-http-connector, tag: v0.10 }

# Functions as MCP tools. See docs/guides/authors/mcp.md.
mcp:
  # Serves each Function that has `spec.tool` as an MCP tool. The `triggers` pods serve the tools, behind the Service `mcp`.
  enabled: false
  # The port of the Service `mcp`.
  port: 8890
  # Lets anyone who can reach the Service call every tenant's tools. It has no effect if `authentication.enabled` is on.
  allowInsecure: false
  # The smallest number of `triggers` replicas while MCP is on. All replicas serve tools.
  replicas: 1

# Default Kafka brokers for all tenants. See docs/guides/operators/brokers.md.
kafka:
  # Uses these brokers for each MessageQueueTrigger that names none. Every tenant can use them.
  enabled: false
  # The brokers, as a comma-separated list of `HOST:PORT`.
  brokers: broker.kafka:9092
  # Restricts a tenant that has no credentials of its own to topics that begin with its name and a dot.
  tenantTopicsOnly: true
  authentication:
    tls:
      # Connects to the default brokers with TLS.
      enabled: false
      # The name of a Secret in the release's namespace that has the PEM files. It needs the entry `caCert`, and for a client
      # certificate also `userCert` and `userKey`.
      existingSecret: mqtrigger-kafka-secrets
      # Does not verify the brokers' certificates.
      insecureSkipVerify: false

# The propagator copies shared Secrets between namespaces.
propagator:
  # The number of replicas. One is the leader, and the others are on standby. 0 turns propagation off.
  replicas: 1
  # The container's resource requests and limits.
  resources:
    requests: { cpu: 10m, memory: 64Mi }

# This component stores code archives. See docs/guides/operators/storage.md.
storagesvc:
  # The number of replicas. More than one requires S3. With a volume, fetchers wait while the only replica restarts.
  replicas: 1
  # Annotations for the ServiceAccount `fission-storagesvc`, such as `eks.amazonaws.com/role-arn` for workload identity.
  serviceAccountAnnotations: {}
  archivePruner:
    # Deletes the archives that no Package refers to.
    enabled: true
    # How often the pruner runs, in minutes.
    interval: 60
    # How many hours an archive must be unused before it is deleted. Keep it longer than a restore can take.
    quarantineHours: 168
  # The container's resource requests and limits.
  resources:
    requests: { cpu: 10m, memory: 64Mi }

# The state store, which keeps async calls, logs and usage. See docs/guides/operators/state-store.md.
statestore:
  # Without it, async calls get 501, and no logs or usage are stored.
  enabled: true
  # Whether the data is in SQLite files on a volume (`embedded`) or in PostgreSQL (`external`). Changing it moves no data.
  mode: embedded
  # The number of replicas. More than one requires `external`.
  replicas: 1
  embedded:
    # The size of the PersistentVolumeClaim `cladding-statestore`, which an uninstall keeps. If `persistence.enabled` is
    # off, there is no claim, and the data is lost whenever the pod is replaced.
    storageSize: 10Gi
    # The claim's StorageClass. The default is `persistence.storageClass`. SQLite needs a block device, not NFS.
    storageClassName: ""
    # The name of a PersistentVolumeClaim to use in place of a new one.
    existingClaim: ""
    # How often the snapshots for backups are written, in seconds.
    snapshotIntervalSeconds: 600
  external:
    # The name of a Secret whose entry `dsn` has the database's URL. Restart `statestore` after you change the Secret.
    existingSecret: ""
    # The URL, such as `postgres://USER:PASSWORD@HOST/DATABASE?sslmode=verify-full`, in place of `existingSecret`. Helm
    # stores it with the release's values.
    dsn: ""
  # The container's resource requests and limits.
  resources:
    requests: { cpu: 10m, memory: 96Mi }

# Where archives are stored. See docs/guides/operators/storage.md.
persistence:
  # Whether archives are stored on a volume (`local`) or in a bucket (`s3`). Changing it does not move existing archives.
  storageType: local
  s3:
    # The URL of the S3 server. Leave it empty for AWS. As in Fission, an address without a scheme uses plain HTTP, unless
    # it is a host of AWS.
    endPoint: ""
    # The name of the bucket. Cladding creates the bucket if it is missing and the credentials allow that.
    bucketName: ""
    # A folder within the bucket. Each installation needs its own folder.
    subDir: ""
    # The region of the bucket. If it is empty, the variable `AWS_REGION` is used, or else `us-east-1`.
    region: ""
    # The name of a Secret with the entries `accessKeyId` and `secretAccessKey`. Restart `storagesvc` after you change the Secret.
    # If you give no access key at all, workload identity is used.
    existingSecret: ""
    # The id of the access key. Use it in place of `existingSecret`.
    accessKeyId: ""
    # The secret of the access key. Helm stores it with the release's values.
    secretAccessKey: ""
  # Stores `local` archives on the PersistentVolumeClaim `fission-storage-pvc`, which an uninstall keeps. If it is off, the
  # archives are lost whenever the pod is replaced.
  enabled: true
  # The name of your own PersistentVolumeClaim, to use in place of `fission-storage-pvc`.
  existingClaim: ""
  # The StorageClass of the claim. If it is empty, the cluster's default class is used. `-` means no class.
  storageClass: ""
  # The access mode of the claim.
  accessMode: ReadWriteOnce
  # The size of the claim.
  size: 8Gi

# The fetcher is the sidecar that downloads code into each function pod.
fetcher:
  # Registries from which OCI packages can be pulled over plain HTTP, as a comma-separated list of `host[:port]`.
  allowInsecureRegistries: ""
  resource:
    cpu:
      # The fetcher's CPU request.
      requests: 10m
      # The fetcher's CPU limit. If it is empty, there is no limit.
      limits: ""
    mem:
      # The fetcher's memory request.
      requests: 48Mi
      # The fetcher's memory limit. If it is empty, there is no limit.
      limits: ""

# How long an Environment may be unused before its pool and its builder shrink to zero. 0 means never. An Environment's
# own `idletimeout` takes precedence.
environmentIdleTimeout:
  # For Environments with a built-in runtime.
  builtInSeconds: 1800
  # For Environments that name only an image.
  imageSeconds: 0

runtimePodSpec:
  # Merges `podSpec` into every function pod.
  enabled: false
  # The fields of a pod spec to merge.
  podSpec:
    securityContext: { runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001 }

builderPodSpec:
  # Merges `podSpec` into every builder pod.
  enabled: false
  # The fields of a pod spec to merge.
  podSpec:
    securityContext: { runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001 }

# The security context of the components' pods. On OpenShift, set all three fields to `null`.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
# The node selector of the components' pods.
nodeSelector: {}
# The tolerations of the components' pods.
tolerations: []
# The PriorityClass of the components' pods.
priorityClassName: ""

# Extra labels for the components' pods. They cannot replace the chart's own labels. You can also set this value and the next
# five in a component's section, such as `storagesvc.podLabels`, to affect only that component.
podLabels: {}
# Extra annotations for the components' pods.
podAnnotations: {}
# Extra environment variables, in the format of a container's `env`. Each replaces a variable of the chart with the same name.
extraEnv: []
# Secrets and ConfigMaps with extra environment variables, in the format of a container's `envFrom`.
extraEnvFrom: []
# Extra volumes, in the format of a pod's `volumes`.
extraVolumes: []
# Mounts for the extra volumes, in the format of a container's `volumeMounts`.
extraVolumeMounts: []

# Additions to the pods of the hook Jobs. The top-level values with the same names do not apply to those pods.
# See docs/guides/operators/install.md#run-in-a-service-mesh.
hooks:
  # Extra labels for the Jobs' pods.
  podLabels: {}
  # Extra annotations for the Jobs' pods.
  podAnnotations: {}
  # Extra environment variables, in the format of a container's `env`.
  extraEnv: []
  # Secrets and ConfigMaps with extra environment variables, in the format of a container's `envFrom`.
  extraEnvFrom: []
  # Extra volumes, in the format of a pod's `volumes`.
  extraVolumes: []
  # Mounts for the extra volumes, in the format of a container's `volumeMounts`.
  extraVolumeMounts: []
