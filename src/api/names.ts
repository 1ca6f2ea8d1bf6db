/** Names that live in the cluster. Those that Fission also uses are spelled as it spells them. */

export const GROUP = "fission.io";
export const API_VERSION = `${GROUP}/v1`;

export const PROPAGATION_GROUP = "propagation.crossplane.io";

export const Label = {
  component: "svc",
  application: "application",
  name: "app.kubernetes.io/name",
  /** `buildermgr`, on builders. */
  owner: "owner",
  /** On what the takeover has kept of Fission's release: why, which also says when it can go. */
  kept: "cladding.dev/kept",
  managedBy: "app.kubernetes.io/managed-by",
  /** On a Namespace: an administrator allows it to be a tenant. */
  enabled: "fission.io/enabled",
  /** On a Namespace: the tenant whose pods may run there. On an entry of the ledger: the tenant that it is about. */
  tenant: "cladding.dev/tenant",
  /** On a tenant's Namespace, with another namespace's name at its end: pods there may read this one's Secrets. */
  runsIn: "runs-in.cladding.dev/",
  /** On a FissionTenant: `objects` or `objectBytes`, while the tenant has used that budget up. Admission goes by it. */
  overBudget: "cladding.dev/over-budget",
  /** On a ConfigMap of the ledger: its topic. */
  ledger: "cladding.dev/ledger",
  /** On the objects and pods of a KEDA trigger: its name. */
  connector: "cladding.dev/connector",
  /** On the Package in which we keep the code that last loaded: its Function's name. */
  lastLoadedOf: "cladding.dev/last-loaded-of",
  executorType: "executorType",
  environmentName: "environmentName",
  environmentNamespace: "environmentNamespace",
  environmentUid: "environmentUid",
  functionName: "functionName",
  functionNamespace: "functionNamespace",
  functionUid: "functionUid",
  functionGeneration: "fission.io/function-generation",
  /** `true` while a pod waits in its pool, `false` once a function has claimed it. */
  managed: "managed",
  /** `true` while routers may send requests to a pod. */
  served: "fission.io/served",
  /** On a pod that holds many functions. An annotation under `LOADED_PREFIX` gives `uid/revision` for each. */
  shared: "cladding.dev/shared",
} as const;

export const LOADED_PREFIX = "loaded.cladding.dev/";

export const Annotation = {
  /** On a Function, as `strict`: its requests are counted for all routers together. */
  concurrencyEnforcement: "fission.io/concurrency-enforcement",
  /** On a Function: load its code once. Any new value asks again, and the executor takes it off when it has. */
  loadRequested: "cladding.dev/load-requested",
  /** On the copy of the code that last loaded: the Function's `functionName` and `packageref.resourceversion` then. */
  entryPoint: "cladding.dev/entry-point",
  packageVersion: "cladding.dev/package-version",
  /** On a pod of a function's Deployment: it reads that copy, and not the Function's Package. */
  fallback: "cladding.dev/fallback",
  /** On a FissionTenant: `helm` if it was seeded, `label` if it was made for a Namespace, `flip` if it is being held. */
  madeBy: "fission.io/managed-by",
  /** On a FissionTenant: any change of it has the tenant's objects checked and repaired at once. */
  checkRequested: "cladding.dev/check-requested",
  /** On a tenant's ServiceAccounts: our own namespace, and the others that the tenant's pods run in. */
  controlPlane: "cladding.dev/control-plane",
  workloadNamespaces: "cladding.dev/workload-namespaces",
  /** On a Secret that we have filled: its own `namespace/name` at the time, which a copy of it does not share. */
  filledAs: "cladding.dev/filled-as",
  /** On a Secret: when it was last emptied because its share was revoked. Pods that read it before then are stopped. */
  clearedAt: "cladding.dev/cleared-at",
  /** On a function pod: when it was first seen to hold a Secret that its Function no longer names. */
  unnamedSecretSince: "cladding.dev/unnamed-secret-since",
  /** On a Deployment of ours: its namespace has refused pods that are not `restricted`. */
  restricted: "cladding.dev/restricted",
  specDigest: "cladding.dev/spec-digest",
  /** On a Namespace: it has been made a tenant once, so an upgrade does not do it again. */
  seeded: "cladding.dev/seeded",
  /** On the storage Service: the Secret that holds the master key. */
  masterSecret: "cladding.dev/master-secret",
  keyScheme: "fission.io/auth-key-scheme",
  /** A digest of what the user asked of an Environment's pods. */
  environmentRevision: "cladding.dev/environment-revision",
  /** A digest of everything that was loaded into a pod. */
  functionRevision: "cladding.dev/function-revision",
  /** The pod UID and container that the function was loaded into. */
  specializedFor: "cladding.dev/specialized-for",
  /** On a Deployment of Fission's: the revision that its owner had when we took it over. */
  adopted: "cladding.dev/adopted",
  /** On a pool's pod or a function's Deployment: replace it, new before old. Its value is when that was asked. */
  replace: "cladding.dev/replace",
  /** On a pod that Fission has specialized: the address that it had then. */
  fissionAddress: "svcHost",
  /** On a pod of a `onceOnly` function: it has been given its request. */
  spent: "cladding.dev/spent",
  /** On a pod of a `container` function: the port that it serves on. */
  port: "cladding.dev/port",
  /** On a Deployment whose pods a ResourceQuota has refused: when we last had it try again. */
  retriedAt: "cladding.dev/retried-at",
  /** When the longest request that a retired pod could have taken will have timed out. */
  drainUntil: "cladding.dev/drain-until",
  /** The `functionTimeout` at the time a pod was specialized, for when its Function is gone. */
  requestTimeout: "cladding.dev/request-timeout",
  /** The same for the seconds that a streaming function's answer may last. */
  streamDuration: "cladding.dev/stream-duration",
  /** On a KEDA connector's pod: the start of its token's digest. */
  connectorToken: "cladding.dev/connector-token",
  /** On a Service: where it can be reached from outside the cluster without the API server's proxy. */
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
  terminationMessage: "/dev/termination-log",
} as const;

/** Holds the master key in the control plane's namespace, and a tenant's own keys in its namespace. */
export const AUTH_SECRET = "fission-internal-auth";

/** In a tenant: the token of each KEDA connector, under its trigger's name. */
export const CONNECTOR_TOKENS = "cladding-connector-tokens";

/** No function or pod spec may name these. */
export const RESERVED_SECRETS = [AUTH_SECRET, `${AUTH_SECRET}-keys`, CONNECTOR_TOKENS];

export const SYSTEM_NAMESPACES = ["kube-system", "kube-public", "kube-node-lease"];

/** The Lease that says up to when the ticks of all TimeTriggers have been claimed. */
export const TICKS_LEASE = "cladding-timer-ticks";

/** A ConfigMap in our namespace: what an upgrade has granted to the tenants that it found. */
export const UPGRADE_GRANTS = "cladding-upgrade-grants";

export const TENANT_FINALIZER = "fission.io/tenant-cleanup";
export const FETCHER_CONTAINER = "fetcher";

export const AUTH_VARIABLE = "CLADDING_INTERNAL_AUTH";

/** Only an explicit `false` turns it off. */
export function authEnabled(): boolean {
  return process.env[AUTH_VARIABLE] !== "false";
}

/** Tells a fetcher its tenant, where that is not the namespace that it runs in. */
export const TENANT_VARIABLE = "CLADDING_TENANT";

/** Holds a `StartupOrder` in JSON, on the fetcher of a `newdeploy` function. */
export const STARTUP_VARIABLE = "CLADDING_LOAD_AT_START";

/** Set on a fetcher that works for a builder. */
export const BUILDER_VARIABLE = "CLADDING_BUILDER";

export const COMPONENTS = [
  "tenantcontroller",
  "router",
  "executor",
  "buildermgr",
  "storagesvc",
  "triggers",
  "propagator",
] as const;
export type Component = (typeof COMPONENTS)[number];

/** Only these are given the master key. */
export const KEYED_COMPONENTS: Component[] = [
  "tenantcontroller",
  "router",
  "executor",
  "buildermgr",
  "storagesvc",
  "triggers",
];

/** The accounts that our pods use inside a tenant's namespace. */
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

/** Archives of this size and above go to storage instead of into their Package. */
export const LITERAL_LIMIT = 262144;

/** Volumes of a function pod that only its fetcher may mount. */
export const PrivateVolume = { token: "fission-fetcher-sa-token", keys: "cladding-keys" } as const;

/** The user and group of our image. Fission has the same, so its volume stays readable. */
export const IMAGE_USER = 10001;

/** With this after `serve executor`, that executor never leads. A rollback sets it. */
export const STANDBY_FLAG = "--standby";
