/**
 * The labels, annotations, ports, paths and object names that Cladding uses in a cluster. Users and stored
 * objects depend on them.
 */

export const GROUP = "fission.io";
export const API_VERSION = `${GROUP}/v1`;

export const PROPAGATION_GROUP = "propagation.crossplane.io";

/** The group of the kinds that neither Fission nor Crossplane has. */
export const CLADDING_GROUP = "cladding.dev";

export const Label = {
  component: "svc",
  application: "application",
  name: "app.kubernetes.io/name",
  /** On builders, with the value `buildermgr`. */
  owner: "owner",
  /**
   * On objects that a takeover has kept from Fission's release: the reason, which also says when they can be
   * deleted.
   */
  kept: "cladding.dev/kept",
  managedBy: "app.kubernetes.io/managed-by",
  /** On a Namespace: an administrator allows it to be a tenant. */
  enabled: "fission.io/enabled",
  /**
   * On a Namespace: the tenant whose pods may run there. On a ledger ConfigMap: the tenant that it is about.
   */
  tenant: "cladding.dev/tenant",
  /**
   * On a tenant's Namespace, followed by another namespace's name: pods there may read this namespace's
   * Secrets.
   */
  runsIn: "runs-in.cladding.dev/",
  /**
   * On a FissionTenant: `objects` or `objectBytes`, while that budget is used up. An admission policy reads
   * it.
   */
  overBudget: "cladding.dev/over-budget",
  /** On a FissionTenant: `true` while it has also used up the reserve that its object budgets have for rollbacks. */
  overReserve: "cladding.dev/over-reserve",
  /** On a ledger ConfigMap: its record type. */
  ledger: "cladding.dev/ledger",
  /** On the objects and pods of a KEDA trigger: the trigger's name. */
  connector: "cladding.dev/connector",
  /** On the Package that holds a Function's last loaded code: the Function's name. */
  lastLoadedOf: "cladding.dev/last-loaded-of",
  executorType: "executorType",
  environmentName: "environmentName",
  environmentNamespace: "environmentNamespace",
  environmentUid: "environmentUid",
  functionName: "functionName",
  functionNamespace: "functionNamespace",
  functionUid: "functionUid",
  functionGeneration: "fission.io/function-generation",
  /** On the Package, pods and Deployment of a FunctionVersion: its name. `functionName` is still the Function's. */
  functionVersion: "fission.io/function-version",
  /** On a FunctionVersion, its Package and a FunctionAlias: the Function's name and UID. */
  versionOf: "fission.io/function-name",
  versionOfUid: "fission.io/function-uid",
  /** `true` on a pod that is kept for provisioned concurrency. */
  provisioned: "fission.io/provisioned",
  /** `true` while a pod waits in its pool, `false` once a function has claimed it. */
  managed: "managed",
  /** `true` while routers may send requests to a pod. */
  served: "fission.io/served",
  /** On a pod that holds many functions. Each has an annotation under `WORKER_PREFIX` or `LOADED_PREFIX`. */
  shared: "cladding.dev/shared",
} as const;

/** On a packed pod, followed by a worker's id: a `WorkerRecord` as JSON. */
export const WORKER_PREFIX = "worker.cladding.dev/";

/** On a pod whose runtime holds many functions in one process, followed by a function's name: `uid/revision`. */
export const LOADED_PREFIX = "loaded.cladding.dev/";

/** On a pod: one function's Secrets, each as `NAME` or `NAME@CLEARED-AT`. A pod with many functions can have several. */
export const HELD_SECRETS_PREFIX = "secrets.cladding.dev/";

export const Annotation = {
  /** On a Function, as `strict`: its requests are counted for all routers together. */
  concurrencyEnforcement: "fission.io/concurrency-enforcement",
  /**
   * On a Function: a request to load its code once. A new value is a new request. The executor removes it
   * afterwards.
   */
  loadRequested: "cladding.dev/load-requested",
  /**
   * On a Function: when a client began a change that takes several writes. The client removes it with the last
   * write. Until then, the executor neither starts nor publishes the Function's own spec.
   */
  updatingSince: "cladding.dev/updating-since",
  /** On a Function, and copied to each version: the Git commit that its code comes from. */
  commit: "cladding.dev/commit",
  /** On a FunctionVersion: `true` once its code has loaded, and `false` while it has only failed to load. */
  loaded: "cladding.dev/loaded",
  /** On a FunctionVersion: `true` after a rollback has left it. Later rollbacks and the fallback skip it. */
  rolledBack: "cladding.dev/rolled-back",
  /** On a Package: the version whose code a rollback has written into it, and when. */
  restoredFrom: "cladding.dev/restored-from",
  /** On a FunctionVersion: `true` if its code is behind a tag or URL whose content can change. */
  unpinned: "cladding.dev/unpinned",
  /** On a FunctionVersion: the `subPath` of its OCI image, which the digest does not cover. */
  subPath: "cladding.dev/sub-path",
  /**
   * On a Function: the highest sequence that its versions have had. No number is used twice, even while a
   * restore has not yet brought the versions back.
   */
  lastSequence: "cladding.dev/last-sequence",
  /** On a FunctionVersion: its description, and the Package that its own was copied from. */
  description: "fission.io/description",
  sourcePackage: "fission.io/source-package",
  /**
   * On the last-loaded Package: the Function's `functionName` and `packageref.resourceversion` when the code
   * loaded.
   */
  entryPoint: "cladding.dev/entry-point",
  packageVersion: "cladding.dev/package-version",
  /**
   * On a pod of a function's Deployment: the pod reads the last-loaded Package, and not the Function's own.
   */
  fallback: "cladding.dev/fallback",
  /** On a pod of a function's Deployment: its fetcher is told that the runtime is one of Fission's images. */
  fissionImage: "cladding.dev/fission-image",
  /**
   * On a FissionTenant: what created it. `helm` is the seed Job, `label` a Namespace label, and `flip` a
   * tenancy migration.
   */
  madeBy: "fission.io/managed-by",
  /**
   * On a FissionTenant: changing it makes the tenant controller check and repair the tenant's objects at
   * once.
   */
  checkRequested: "cladding.dev/check-requested",
  /**
   * On a tenant's ServiceAccounts: the control plane's namespace, and the other namespaces that the tenant's
   * pods run in.
   */
  controlPlane: "cladding.dev/control-plane",
  workloadNamespaces: "cladding.dev/workload-namespaces",
  /**
   * On a Secret that the propagator has filled: its `namespace/name` at that time, by which a copy can be
   * recognized.
   */
  filledAs: "cladding.dev/filled-as",
  /** On a TenantPropagation: its UID, and the namespaces that have an object of their own under the name of its copies. */
  clashes: "cladding.dev/clashes",
  /** On a Secret: when it was last emptied because its share was revoked. Pods that read it before then are stopped. */
  clearedAt: "cladding.dev/cleared-at",
  /** On a function pod: when it was first seen to hold a Secret that its Function no longer names. */
  unnamedSecretSince: "cladding.dev/unnamed-secret-since",
  /**
   * On one of Cladding's Deployments: its namespace has rejected pods that do not meet the `restricted`
   * standard.
   */
  restricted: "cladding.dev/restricted",
  specDigest: "cladding.dev/spec-digest",
  /** On a Namespace: it has been seeded as a tenant once, so an upgrade does not seed it again. */
  seeded: "cladding.dev/seeded",
  /** On the storage Service: the Secret that holds the master key. */
  masterSecret: "cladding.dev/master-secret",
  keyScheme: "fission.io/auth-key-scheme",
  /** On a function pod: the name of its built-in runtime, if it has one. */
  runtime: "cladding.dev/runtime",
  /** A hash of the parts of an Environment that shape its pods. */
  environmentRevision: "cladding.dev/environment-revision",
  /** On a pool of packed pods: a hash of its whole pod spec. A pod with another one takes no new worker. */
  podSpecHash: "cladding.dev/pod-spec-hash",
  /** A hash of everything that was loaded into a pod. */
  functionRevision: "cladding.dev/function-revision",
  /** On a pool pod: when a function claimed it. Its usage is counted from then. */
  claimedAt: "cladding.dev/claimed-at",
  /** The pod UID and container that the function was loaded into. */
  specializedFor: "cladding.dev/specialized-for",
  /** On a Deployment of Fission's: the revision of its owner when Cladding adopted it. */
  adopted: "cladding.dev/adopted",
  /**
   * On a pool pod or a function's Deployment: when its replacement was requested. The new one starts before
   * the old one stops.
   */
  replace: "cladding.dev/replace",
  /** On a pod that Fission has specialized: the pod's address at that time. */
  fissionAddress: "svcHost",
  /** On a pod of a `onceOnly` function: it has been given its request. */
  spent: "cladding.dev/spent",
  /** On a packed pod: the group of functions that may share it. */
  group: "cladding.dev/group",
  /** On a worker, or a pod of a `container` function: the port that it serves on. */
  port: "cladding.dev/port",
  /** On a Deployment whose pods a ResourceQuota has rejected: when the executor last made it retry. */
  retriedAt: "cladding.dev/retried-at",
  /** On a draining pod: when the longest request that it could still be serving will have timed out. */
  drainUntil: "cladding.dev/drain-until",
  /** On a pod: the `functionTimeout` when it was specialized, for use after its Function has been deleted. */
  requestTimeout: "cladding.dev/request-timeout",
  /** On a pod: the maximum duration of a stream in seconds, for the same purpose. */
  streamDuration: "cladding.dev/stream-duration",
  /** On a KEDA connector's pod: the start of its token's digest. */
  connectorToken: "cladding.dev/connector-token",
  /** On a Service: its URL from outside the cluster, without the API server's proxy. */
  directUrl: "cladding.dev/direct-url",
} as const;

export const Application = { router: "fission-router", storage: "fission-storage" } as const;

export const Port = {
  runtime: 8888,
  fetcher: 8000,
  builder: 8001,
  routerPublic: 8888,
  routerInternal: 8889,
  executor: 8888,
  storage: 8000,
  mcp: 8890,
  store: 8891,
  health: 8080,
  service: 80,
} as const;

export const Path = {
  code: "/userfunc",
  packages: "/packages",
  outbox: "/outbox",
  secrets: "/secrets",
  configMaps: "/configs",
  keys: "/etc/cladding/keys",
  kafkaTls: "/etc/cladding/kafka",
  archives: "/fission",
  store: "/var/lib/statestore",
  terminationMessage: "/dev/termination-log",
} as const;

/**
 * The Secret that holds the master key in the control plane's namespace, and a tenant's keys in the tenant's
 * namespace.
 */
export const AUTH_SECRET = "fission-internal-auth";

/** The Secret in a tenant's namespace that holds each KEDA connector's token, under its trigger's name. */
export const CONNECTOR_TOKENS = "cladding-connector-tokens";

/** The Secrets that no function or pod spec may reference. */
export const RESERVED_SECRETS = [AUTH_SECRET, `${AUTH_SECRET}-keys`, CONNECTOR_TOKENS];

export const SYSTEM_NAMESPACES = ["kube-system", "kube-public", "kube-node-lease"];

/** The Lease that records the time up to which the ticks of all TimeTriggers have been claimed. */
export const TICKS_LEASE = "cladding-timer-ticks";

/**
 * The ConfigMap in the control plane's namespace that records what an upgrade has granted to existing
 * tenants.
 */
export const UPGRADE_GRANTS = "cladding-upgrade-grants";

export const TENANT_FINALIZER = "fission.io/tenant-cleanup";
export const FETCHER_CONTAINER = "fetcher";

export const AUTH_VARIABLE = "CLADDING_INTERNAL_AUTH";

/** Returns whether internal authentication is on. Only an explicit `false` turns it off. */
export function authEnabled(): boolean {
  return process.env[AUTH_VARIABLE] !== "false";
}

/** Tells a fetcher its tenant, if the pod runs in another namespace. */
export const TENANT_VARIABLE = "CLADDING_TENANT";

/** Holds a `StartupRequest` as JSON, on the fetcher of a `newdeploy` function. */
export const STARTUP_VARIABLE = "CLADDING_LOAD_AT_START";

/** Set on the fetcher of a builder pod. */
export const BUILDER_VARIABLE = "CLADDING_BUILDER";

export const COMPONENTS = [
  "tenantcontroller",
  "router",
  "executor",
  "buildermgr",
  "storagesvc",
  "statestore",
  "triggers",
  "propagator",
] as const;
export type Component = (typeof COMPONENTS)[number];

/** The components that are given the master key. */
export const KEYED_COMPONENTS: Component[] = [
  "tenantcontroller",
  "router",
  "executor",
  "buildermgr",
  "storagesvc",
  "statestore",
  "triggers",
];

/** The ServiceAccounts that Cladding's pods use in a tenant's namespace. */
export const WORKLOADS = ["fetcher", "builder"] as const;
export type Workload = (typeof WORKLOADS)[number];

export function accountName(holder: Component | Workload): string {
  return holder === "tenantcontroller" ? "fission-tenant-controller" : `fission-${holder}`;
}

export const DNS_LABEL = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/;

export function isDnsLabel(text: string): boolean {
  return text.length <= 63 && DNS_LABEL.test(text);
}

export const HTTP_METHODS = [
  "GET",
  "HEAD",
  "POST",
  "PUT",
  "PATCH",
  "DELETE",
  "CONNECT",
  "OPTIONS",
  "TRACE",
] as const;

/** The size in bytes from which an archive goes to storage, and not into its Package. */
export const LITERAL_LIMIT = 262144;

/** The default and the limit of a Function's `versioning.retain`. */
export const DEFAULT_RETAIN = 10;
export const MAX_RETAIN = 100;

/** Volumes of a function pod that only its fetcher may mount. */
export const PrivateVolume = { token: "fission-fetcher-sa-token", keys: "cladding-keys" } as const;

/**
 * The user and group id of Cladding's image. It is the same as Fission's, so that Fission's volume stays
 * readable.
 */
export const IMAGE_USER = 10001;

/** The flag of `clad serve executor` that stops it from ever leading. A rollback sets it. */
export const STANDBY_FLAG = "--standby";
