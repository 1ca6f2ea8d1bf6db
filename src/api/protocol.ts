/**
 * The HTTP protocol between Cladding's processes. Paths under `/cladding/` are Cladding's own, and the others
 * are Fission's. Versions run side by side during an upgrade, so paths and field names must not change.
 */

import type { ObjectMeta } from "kubernetes-types/meta/v1.js";
import { httpClient, type HttpClient } from "../base/http-client.ts";
import type { TraceContext } from "../base/tracing.ts";
import type { AddressResolver } from "../kube/address-resolver.ts";
import type { Ref } from "../kube/objects.ts";
import type { FunctionPod } from "./function-pods.ts";
import { Port } from "./names.ts";
import type { RuntimeName } from "./runtimes.ts";
import type { Amounts, BudgetName } from "./tenants.ts";
import type { Variable, VariableSource } from "./variables.ts";

export const REQUEST_ID_HEADER = "x-fission-request-id";

/** Router to executor: respond once the function has `pods` serving pods. The request is idempotent. */
export const CAPACITY_PATH = "/cladding/v1/capacity";

/** Triggers to router: takes the `Ref` of a function that is about to be called, and wakes its pool. */
export const WAKE_PATH = "/cladding/v1/wake";

export interface PodDemand {
  pods: number;
  /**
   * The number of pods that the router has. It is set only if the router does not know how many requests a new
   * pod takes, and has counted a further pod for each request. The executor knows the Environment, and corrects that.
   */
  existingPods?: number;
}

export interface CapacityRequest extends Ref, PodDemand {
  cause?: TraceContext;
}

export interface CapacityResponse {
  /** The newest serving pods, so that the router need not wait for their watch events. */
  pods: FunctionPod[];
  /** Pods that have loaded the code, as they will be after the executor's pending write. */
  expected?: FunctionPod[];
}

/** On a fetcher's response to a specialize request: the duration of each step, in milliseconds. */
export const SERVER_TIMING_HEADER = "server-timing";
export const FETCHER_STEPS = ["fetch", "load"] as const;

/** Router to executor: reserve room in a pod for one request, for as long as this request stays open. */
export const PERMIT_PATH = "/cladding/v1/slot";

export interface PermitRequest extends Ref {
  /** UIDs of pods that the router cannot reach. */
  avoid: string[];
  cause?: TraceContext;
}

/** On the response: the UID of the pod that the permit is for. */
export const PERMIT_POD_HEADER = "x-cladding-pod";

/** Executor to router: stop using the pods in `retire`, and report which pods are in use. */
export const POD_USAGE_PATH = "/cladding/v1/usage";

export interface PodUsageRequest {
  retire: string[];
  /** How far back the `used` list should reach. */
  windowMs: number;
}

/** Lists of pod UIDs. */
export interface PodUsageResponse {
  inFlight: string[];
  used: string[];
  /** The pods that have stopped responding. */
  stuck: string[];
}

/**
 * Executor to router: takes a FunctionAlias's `Ref`, and returns the `AliasTargets` that the router uses for it,
 * or `{}`.
 */
export const ALIAS_PATH = "/cladding/v1/alias";

export interface AliasTargets {
  version: string;
  /** Both are absent unless the requests are split. `weight` is the percentage that `version` gets. */
  secondaryVersion?: string;
  weight?: number;
}

/**
 * Canary controller to router: takes an HTTPTrigger's `Ref`, and returns its request counts since its weights
 * last changed.
 */
export const CANARY_STATS_PATH = "/cladding/v1/tally";

export interface RequestCounts {
  calls: number;
  failures: number;
}

/** Both maps are keyed by Function name. */
export interface CanaryStats {
  weights: Record<string, number>;
  counts: Record<string, RequestCounts>;
}

/** Tenant controller to each component's health port: streams one `WatchReport` per line. */
export const WATCHES_PATH = "/cladding/v1/watches";

/** The stream sends an empty object this often, so that silence means a broken connection. */
export const WATCH_HEARTBEAT_MS = 10_000;

export const EVERY_TENANT = "";

export interface WatchReport {
  tenant: string;
  /**
   * `suspect` is an event and not a state: a request was denied that the tenant's RoleBindings or keys should
   * allow.
   */
  state: "following" | "refused" | "unknown" | "suspect";
  message?: string;
}

/**
 * On the health port, with `?tenant=`. A component returns `Amounts`, and the tenant controller returns
 * `BudgetUsage`.
 */
export const BUDGET_USAGE_PATH = "/cladding/v1/use";
export const CONTROLLER_SERVICE = "tenantcontroller";

/**
 * Propagator to tenant controller, with `?name=`: returns whether that namespace exists. Any pod can learn
 * this from DNS.
 */
export const NAMESPACE_PATH = "/cladding/v1/namespace";

export interface BudgetUsage {
  budget: Amounts;
  use: Amounts;
}

/** The executor's HTTP status when a tenant has used all the pods of its budget. */
export const OVER_POD_BUDGET = 507;

/** The executor's HTTP status when a ResourceQuota rejects a pod. */
export const OVER_QUOTA = 509;

/** Executor to fetcher: fetch a function's code and load it into the runtime. */
export const SPECIALIZE_PATH = "/specialize";

/**
 * Like `SPECIALIZE_PATH`, but a pod that has had either request responds 409. It is therefore safe to send
 * before the pod is claimed.
 */
export const FIRST_LOAD_PATH = "/specialize-unused";

export interface StoredArchive {
  url: string;
  checksum?: { sum?: string };
}

/** The variables that the fetcher reads and gives to a built-in runtime. */
export interface VariablesRequest {
  runtime: RuntimeName;
  env: Variable[];
  envFrom: VariableSource[];
}

export type FileReference = Ref & { mountPath?: string };

export interface SpecializeRequest {
  FetchReq: {
    fetchType: typeof FETCH_DEPLOYMENT | typeof FETCH_CONFIGURED;
    package: Ref;
    filename: string;
    keeparchive: boolean;
    secretList: FileReference[] | null;
    configMapList: FileReference[] | null;
    /** A string is a `VariablesRequest` that is sealed with the key that signs this request. */
    variables?: VariablesRequest | string;
    /** The Environment's `imagepullsecret`, for an OCI package that its own pull secrets cannot pull. */
    pullSecret?: string;
    /** The fetcher refuses a Package whose deployment archive has another `archiveDigestOf`. */
    archiveDigest?: string;
    /**
     * The Package's archive, if it is in Cladding's storage. The download can then start before the Package
     * is read.
     */
    stored?: StoredArchive;
    /** The Package's `literal`, sealed with the key that signs this request. The Package is then not read. */
    sealedLiteral?: string;
    /** Set if the Environment runs Fission's own image for a language that also has a built-in runtime. */
    fissionImage?: { environment: string; runtime: "node" | "python" };
  };
  /** The fetcher passes this on to the runtime. */
  LoadReq: {
    filepath: string;
    functionName: string;
    FunctionMetadata: ObjectMeta;
    envVersion: number;
  };
}

export interface StartupRequest extends SpecializeRequest {
  timeoutMs: number;
}

/**
 * Kubelet to fetcher, as the runtime's startup probe. It responds when the runtime has loaded the
 * `StartupRequest`.
 */
export const LOADED_PATH = "/cladding/v1/loaded";

/**
 * Kubelet to fetcher, as the runtime's `preStop` hook. It responds when the runtime has no requests in
 * flight.
 */
export const DRAIN_PATH = "/cladding/v1/drain";

export const FETCH_SOURCE = 0;
export const FETCH_DEPLOYMENT = 1;

/**
 * `FETCH_DEPLOYMENT` for a function with `variables` or a `mountPath`. Fission's fetcher and that of Cladding 0.1.0
 * would ignore those fields. They reject this type, and so never load the code without them.
 */
export const FETCH_CONFIGURED = "configured";

/**
 * Buildermgr to a builder's fetcher: download a source into the shared volume, and upload the build's result.
 */
export const FETCH_PATH = "/fetch";
export const UPLOAD_PATH = "/upload";

/** The response to a fetch. Fission's fetcher responds with an empty body. */
export interface FetchResponse {
  /** The command to send to the builder, in place of the one in the request. */
  command?: string;
  /**
   * Set if the source was a single folder, in which the build runs. The upload puts the result back under
   * this name.
   */
  topFolder?: string;
}

export interface UploadResponse {
  archiveDownloadUrl: string;
  checksum: { type: "sha256"; sum: string };
}

/**
 * Buildermgr to builder. The builder's server is part of the user's image, so this is exactly Fission's
 * protocol.
 */
export const BUILD_PATH = "/";
export const CLEAN_PATH = "/clean";

export interface BuildResponse {
  artifactFilename: string;
  buildLogs: string;
}

/** On a fetcher's error response: the step that failed, as a condition reason. */
export const FAILURE_REASON_HEADER = "x-cladding-reason";

export const ARCHIVE_PATH = "/v1/archive";
export const STORAGE_SERVICE = "storagesvc";

export function storageClient({
  addresses,
  controlPlane,
}: {
  addresses: AddressResolver;
  controlPlane: string;
}): HttpClient {
  return httpClient(addresses.service({ namespace: controlPlane, name: STORAGE_SERVICE }, Port.service));
}

export function archiveTarget(id: string): string {
  return `${ARCHIVE_PATH}?id=${encodeURIComponent(id)}`;
}

/** Returns the URL that a Package stores for an archive in Cladding's storage. */
export function archiveUrl(controlPlane: string, id: string): string {
  return `http://${STORAGE_SERVICE}.${controlPlane}${archiveTarget(id)}`;
}

/**
 * Returns whether a URL points to Cladding's storage. Only such requests are signed, and they are sent to the
 * storage Service itself, so that a tenant cannot direct a signature elsewhere.
 */
export function isStorageServiceUrl(
  { protocol, hostname, port, pathname }: URL,
  controlPlane: string,
): boolean {
  const service = `${STORAGE_SERVICE}.${controlPlane}`;
  const named = [service, `${service}.svc`].includes(hostname) || hostname.startsWith(`${service}.svc.`);
  return protocol === "http:" && named && port === "" && pathname === ARCHIVE_PATH;
}

export function isStored(archive: StoredArchive | undefined, controlPlane: string): archive is StoredArchive {
  const url = URL.parse(archive?.url ?? "");
  return url !== null && isStorageServiceUrl(url, controlPlane);
}

/** Returns a function's path on the internal listener. As in Fission, the namespace `default` is left out. */
export function internalFunctionPath({ namespace, name }: Ref): string {
  return `/fission-function/${namespace === "default" ? "" : `${namespace}/`}${name}`;
}

/** The body of an error response that comes from the router itself. */
export interface RouterError {
  component: "router" | "executor" | "function" | "timeout";
  reason: string;
  requestId: string;
  /** From the request's `traceparent`, if it had one. */
  traceId?: string;
  /** The budget's name, if the reason is `budget_exceeded`. */
  budget?: BudgetName;
  /** The ResourceQuota's name, if the reason is `quota_exceeded`. */
  quota?: string;
  /** What to do next. It depends only on the reason, so it reveals nothing about the tenant. */
  hint: string;
  /** The cause. It is sent only to callers who may see it. */
  message?: string;
}

export const COMPONENT_HEADER = "x-fission-component";
