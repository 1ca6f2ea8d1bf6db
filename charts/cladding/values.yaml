# The defaults keep tenants apart. Values that Fission's chart has keep their names.
# For two routers and executors, add -f values-recommended.yaml.

# The image is <repository>/<image>:<imageTag>. Every component and the fetcher sidecar run from it.
# The default is the name that `npm run image` gives it. To pull it, put your registry here.
repository: localhost
# The image's name within the registry.
image: cladding
# Empty means the chart's appVersion.
imageTag: ""
# For our image and for the runtimes' images.
pullPolicy: IfNotPresent
# For the components' pods, as a list of {name: ...}. Function pods pull with their Environment's imagepullsecret.
imagePullSecrets: []

tenancy:
  # static:  serves defaultNamespace and additionalFissionNamespaces. The serving components have no cluster-wide
  #          right at all, and changing the list restarts them.
  # dynamic: serves every FissionTenant, with no restart. The serving components may read fission.io objects
  #          cluster-wide, and everything else only in tenants' namespaces.
  # cluster: makes a tenant of every namespace but Kubernetes' and ours, unless it is labelled
  #          fission.io/enabled=false. Nobody has to onboard a team. In return, the components can read the Secrets and
  #          manage the pods of all those namespaces, including ones that run no functions, and whoever can create a
  #          namespace can claim routes. Use it only where all teams trust each other and the platform.
  mode: dynamic
  # Lets the tenant controller into only those namespaces that an administrator has labelled fission.io/enabled=true.
  # `clad tenant enable` sets the label. It has no effect with mode: cluster.
  requireNamespaceLabel: true
  # Adds the fission.io kinds to Kubernetes' view, edit and admin roles, so that a namespace's members can use them.
  aggregateRoles: true
  # What a tenant has unless its FissionTenant says otherwise. Changing them rolls our components, and no function pod.
  defaults:
    # 0 means no limit.
    budget:
      # Pods that hold a function. No warm pool is larger than this either.
      functionPods: 200
      # Requests that are running or waiting, and open WebSockets, on each router.
      concurrentRequests: 2000
      # Requests a second, on each router.
      requestsPerSecond: 0
      # Builds at one time.
      concurrentBuilds: 0
      # The size of the tenant's archives.
      archiveBytes: 5Gi
      # Its fission.io objects, of all kinds together.
      objects: 25000
      # The size of those objects.
      objectBytes: 128Mi
    # What every tenant is allowed, with the fields of a FissionTenant's spec.allow. See docs/guides/operators/tenants.md.
    allow: {}
    # The spec of a ResourceQuota for the namespaces that a tenant's pods run in.
    resourceQuota: {}
    # The spec of a LimitRange for the same.
    limitRange: {}

# Served in static mode. In dynamic mode it is made a tenant once; see tenantController.seedExistingNamespaces.
defaultNamespace: default
# Further namespaces, treated like defaultNamespace.
additionalFissionNamespaces: []
# Deprecated: where the function pods of the namespace `default` run, and of no other. Outside static mode it is only
# copied into that tenant when it is seeded. Use a FissionTenant's functionNamespace instead.
functionNamespace: ""
# Deprecated: the same for its builder pods.
builderNamespace: ""
# Creates the namespaces above, and those in propagation.namespaces, if they are missing. They are never deleted.
createNamespace: true

crds:
  # A hook Job applies the CRDs before each install and upgrade. Turn it off to apply crds/ yourself.
  install: true

takeover:
  # Runs the hooks that take a running Fission over; see docs/guides/operators/upgrade.md. Helm and Flux find Fission by themselves.
  # Argo CD and `helm template` cannot look, and need this until "clad upgrade finish".
  enabled: false
  # Blockers of "clad upgrade check" to go on in spite of, by their codes.
  accept: []

internalAuth:
  # Signs and checks every call between components. When off, any pod can call any function and read any archive.
  enabled: true
  # A Secret in the release's namespace with the master key in its entry `secret`. When neither this nor `secret` is
  # set, a key is generated inside the cluster once, into the Secret fission-internal-auth.
  existingSecret: ""
  # The master key itself. It ends up in the release's stored values, so prefer existingSecret.
  secret: ""
  # A previous master key, whose signatures are still accepted. Only together with `secret`.
  oldSecret: ""
  # Lets storage accept the four-field signatures that Fission's own CLI makes.
  acceptStockCli: true
  # Lets requests with no signature pass, while `enabled` is being turned on; see docs/guides/operators/keys.md. If unset, Helm and Flux
  # allow them for ten minutes from that upgrade. Argo CD and `helm template` cannot look, and need true and then false.
  acceptUnsigned: null

prometheusRule:
  # The alerts of docs/guides/operators/monitoring.md. This and the two monitors need the Prometheus Operator.
  enabled: false
  # Labels by which your Prometheus selects its rules.
  labels: {}

# Either scrapes every component. If both are on, only the ServiceMonitor is made.
serviceMonitor:
  enabled: false
  # The default is the release's.
  namespace: ""
  additionalServiceMonitorLabels: {}
# The same, without a Service.
podMonitor:
  enabled: false
  namespace: ""
  additionalPodMonitorLabels: {}

# Our dashboard, as a ConfigMap.
grafana:
  # Where Grafana's sidecar looks for dashboards.
  namespace: monitoring
  dashboards:
    enable: false

# Traces of calls and cold starts. See docs/guides/operators/monitoring.md.
openTelemetry:
  # A collector that takes OTLP over gRPC, as host:port. Empty means no traces.
  otlpCollectorEndpoint: ""
  # Connects without TLS, unless the endpoint begins with https://.
  otlpInsecure: true
  # Sent with each export, as name=value with commas between. It ends up in the release's stored values.
  otlpHeaders: ""
  # A Secret with the entry otlpHeaders, in place of that.
  existingSecret: ""
  # One of always_on, always_off and traceidratio. With parentbased_ before it, a caller's own decision comes first.
  tracesSampler: parentbased_traceidratio
  # The share of traces that a traceidratio sampler keeps.
  tracesSamplingRate: "0.1"

networkPolicy:
  # Makes NetworkPolicies for tenants' function and builder pods, and for our components. See docs/concepts/security.md.
  enabled: true
  # Where those pods, and the triggers' pods, may not connect: the metadata services of clouds. DNS stays open there.
  # With an empty list, tenants get no egress rules.
  blockedRanges:
    - 169.254.0.0/16
    - 100.100.100.200/32
    - 168.63.129.16/32
    - fd00:ec2::/64
    - fd20:ce::254/128
    - fd00:c1::a9fe:a9fe/128
  # TCP ports that function pods may connect to at every address. If unset there are none, but for the API server's
  # where Cilium is installed, whose ipBlock matches no node.
  openPorts: null
  # NetworkPolicy peers that may scrape port 8080, besides the pods of namespaces that are no tenants.
  metricsFrom:
    - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: default } }
      podSelector: { matchLabels: { app.kubernetes.io/name: prometheus } }

propagation:
  # Namespaces that are not tenants but share or receive Secrets. The propagator may read and update their Secrets.
  namespaces: []

# The type of the router's public Service: ClusterIP, NodePort or LoadBalancer.
routerServiceType: LoadBalancer
# Its node port, when the type is NodePort.
routerPort: 31314
# Shows the cause of a router error to callers who send X-Fission-Debug: true. It can quote a tenant's code.
debugEnv: false

authentication:
  # Makes every caller of the public router show a token, which it gets for a name and password. The Secret `router`
  # holds them, and is generated inside the cluster once.
  enabled: false
  # Where callers log in. No route can have this path.
  authUriPath: /auth/login
  # The name to log in with.
  authUsername: admin
  # Signs the tokens, in place of the generated key. It ends up in the release's stored values.
  jwtSigningKey: ""
  # Seconds that a token lasts.
  jwtExpiryTime: 120
  # The tokens' `iss`.
  jwtIssuer: fission
  # A Secret of your own, with the entries username, password and jwtSigningKey. Nothing is generated then.
  existingSecret: ""

# For clusters whose API server cannot connect to pods, such as private GKE. Members then reach storage and the router
# by a port-forward to this one pod. See docs/guides/authors/troubleshooting.md.
forwarder:
  enabled: false

gatewayAPI:
  # Makes an HTTPRoute for each trigger with the provider `gateway`. It needs the Gateway API's CRDs.
  enabled: false

router:
  # All replicas serve. With more than one there is a PodDisruptionBudget.
  replicas: 1
  # Runs one router on every node instead.
  deployAsDaemonSet: false
  autoscaling:
    # Scales the routers on CPU instead of keeping `replicas`. It needs the metrics API.
    enabled: false
    # The fewest routers.
    minReplicas: 2
    # The most routers.
    maxReplicas: 10
    # The CPU use to aim for, as a percentage of the request.
    targetCPUUtilizationPercentage: 80
  # Annotations of the public Service, as for a cloud's load balancer.
  svcAnnotations: {}
  # The port of the Service router-internal.
  internalPort: 8889
  # Seconds that a stopping router goes on accepting, until Services and load balancers have dropped it.
  lingerSeconds: 5
  # Seconds that it then gives requests in flight. Keep it above your longest functionTimeout.
  drainSeconds: 65
  # The connections that a router keeps on each listener, and the requests that it holds. See docs/reference/limits.md.
  maxConnections: 20000
  # A tenant's further HTTPTriggers are not served, and say so.
  maxRoutesPerTenant: 20000
  # Matches routes against the path as it was sent, so that %2F does not end a segment.
  useEncodedPath: false
  # Logs a line for every request.
  displayAccessLog: false
  # When off, the router's own errors are plain text and not JSON.
  structuredErrors: true
  # What tenants may put into the Ingresses and HTTPRoutes that are made for them here. See docs/guides/authors/routes.md.
  expose:
    # Annotations beyond the few that are always allowed. A final * matches any ending. These are taken with any value,
    # so list only what you would trust every tenant with.
    allowedAnnotations: []
    # Certificate Secrets in this namespace, each with the tenants that may use it: {wildcard-tls: [shop]}, or ["*"].
    tlsSecrets: {}
    # Exposes only places that a tenant has been given, with `clad tenant enable --own` or `--allow-exposed-hosts`.
    requireOwnership: true
  # The container's requests and limits.
  resources:
    requests: { cpu: 100m, memory: 96Mi }

executor:
  # One leads. The others stand by, and forward requests to it.
  replicas: 1
  # The container's requests and limits.
  resources:
    requests: { cpu: 50m, memory: 96Mi }

buildermgr:
  # The longest that one build may take.
  timeoutSeconds: 1800
  # How long a Package's archive may be missing, as during a restore, before it is built again from its source.
  rebuildAfterSeconds: 300
  # One leads, and the others stand by.
  replicas: 1
  # The container's requests and limits.
  resources:
    requests: { cpu: 10m, memory: 64Mi }

tenantController:
  # In dynamic mode, makes defaultNamespace and additionalFissionNamespaces tenants. An upgrade does not bring back one
  # that you have disabled.
  seedExistingNamespaces: true
  # One leads, and the others stand by.
  replicas: 1
  # The container's requests and limits.
  resources:
    requests: { cpu: 10m, memory: 64Mi }

triggers:
  # They run timers, watches, queue consumers and canaries. One leads, and the others stand by. 0 turns all of them off.
  replicas: 1
  # The container's requests and limits.
  resources:
    requests: { cpu: 10m, memory: 64Mi }

mqt_keda:
  # Makes connectors for MessageQueueTriggers with mqtkind keda. Those need KEDA itself; see docs/guides/authors/keda.md.
  enabled: true
  # The connector for each kind of broker.
  connector_images:
    kafka: { image: ghcr.io/fission/keda-kafka-http-connector, tag: v0.20 }
    rabbitmq: { image: ghcr.io/fission/keda-rabbitmq-http-connector, tag: v0.17 }
    awskinesis: { image: ghcr.io/fission/keda-aws-kinesis-http-connector, tag: v0.19 }
    aws_sqs: { image: ghcr.io/fission/keda-aws-sqs-http-connector, tag: v0.20 }
    nats_steaming: { image: ghcr.io/fission/keda-nats-streaming-http-connector, tag: v0.20 }
    nats_jetstream: { image: ghcr.io/fission/keda-nats-jetstream-http-connector, tag: v0.12 }
    gcp_pubsub: { image: ghcr.io/fission/keda-gcp-pubsub-http-connector, tag: v0.14 }
    redis: { image: ghcr.io/fission/keda-redis-http-connector, tag: v0.10 }

mcp:
  # Has the triggers' pods serve Functions with spec.tool as MCP tools, behind the Service mcp. See docs/guides/authors/mcp.md.
  enabled: false
  # The port of that Service.
  port: 8890
  # Lets anyone who reaches it call every tenant's tools. With authentication.enabled it has no effect.
  allowInsecure: false
  # Raises triggers.replicas to this. All of them serve.
  replicas: 1

kafka:
  # Gives default brokers to the MessageQueueTriggers that name none. Every tenant can use them.
  enabled: false
  # HOST:PORT, with commas between them.
  brokers: broker.kafka:9092
  # Confines a tenant with no credentials of its own to the topics that begin with its name and a dot.
  tenantTopicsOnly: true
  authentication:
    tls:
      # Connects to these brokers with TLS.
      enabled: false
      # The Secret in this namespace with the PEM files: caCert, and for a client certificate userCert and userKey.
      existingSecret: mqtrigger-kafka-secrets
      # Accepts any certificate from the brokers.
      insecureSkipVerify: false

propagator:
  # One leads, and the others stand by. 0 turns propagation off.
  replicas: 1
  # The container's requests and limits.
  resources:
    requests: { cpu: 10m, memory: 64Mi }

storagesvc:
  # With S3. On a volume there is always one, and fetchers wait out its restart.
  replicas: 1
  # Of the account fission-storagesvc, as for workload identity: {eks.amazonaws.com/role-arn: ...}.
  serviceAccountAnnotations: {}
  archivePruner:
    # Deletes archives that no Package refers to.
    enabled: true
    # Minutes between its rounds.
    interval: 60
    # How long an archive must have been without a Package. Keep it above the time that a restore may take.
    quarantineHours: 168
  # The container's requests and limits.
  resources:
    requests: { cpu: 10m, memory: 64Mi }

persistence:
  # local, for a volume, or s3. Changing it moves no archives.
  storageType: local
  s3:
    # The server's URL. Empty means AWS.
    endPoint: ""
    # The bucket. It is made if it is missing and the credentials allow that.
    bucketName: ""
    # A folder within the bucket.
    subDir: ""
    # The bucket's region.
    region: ""
    # A Secret with the entries accessKeyId and secretAccessKey. With no keys at all, workload identity is used.
    existingSecret: ""
    # The key's id, in place of existingSecret.
    accessKeyId: ""
    # The key itself. It ends up in the release's stored values.
    secretAccessKey: ""
  # Keeps local archives on the claim fission-storage-pvc, which an uninstall leaves. When off, they go with the pod.
  enabled: true
  # A claim of your own to use instead.
  existingClaim: ""
  # Empty means the cluster's default class, and "-" means none.
  storageClass: ""
  # The claim's access mode.
  accessMode: ReadWriteOnce
  # The claim's size.
  size: 8Gi

fetcher:
  # Registries that OCI packages may be pulled from over plain HTTP, as host[:port] with commas between.
  allowInsecureRegistries: ""
  # Of the sidecar in each function pod. An empty limit means none.
  resource:
    cpu: { requests: 10m, limits: "" }
    mem: { requests: 48Mi, limits: "" }

runtimePodSpec:
  # Merges podSpec into every function pod.
  enabled: false
  # Part of a pod's spec.
  podSpec:
    securityContext: { runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001 }

builderPodSpec:
  # Merges podSpec into every builder pod.
  enabled: false
  # Part of a pod's spec.
  podSpec:
    securityContext: { runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001 }

# Of the components' pods. On OpenShift, set all three to null.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
# Labels of the nodes that the components may run on.
nodeSelector: {}
# Taints that the components tolerate.
tolerations: []
# The components' PriorityClass.
priorityClassName: ""

# Each component's section takes these six values too, for its own pods, as in storagesvc.extraEnv.
# Labels of the components' pods. Those that the chart sets cannot be replaced.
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

# The same for the hook Jobs, which get none of those above. See docs/guides/operators/install.md on service meshes.
hooks:
  podLabels: {}
  podAnnotations: {}
  extraEnv: []
  extraEnvFrom: []
  extraVolumes: []
  extraVolumeMounts: []
