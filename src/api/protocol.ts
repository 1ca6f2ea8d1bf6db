/** What our processes say to each other. Paths under `/cladding/` are ours; the others are Fission's. */
import type { ObjectMeta } from "kubernetes-types/meta/v1.js";
import { httpClient, type HttpClient } from "../base/http-client.ts";
import type { TraceContext } from "../base/tracing.ts";
import type { AddressResolver } from "../kube/address-resolver.ts";
import type { Ref } from "../kube/objects.ts";
import type { FunctionPod } from "./function-pods.ts";
import { Port } from "./names.ts";
import type { Amounts, BudgetName } from "./tenants.ts";

export const REQUEST_ID_HEADER = "x-fission-request-id";

/** Router to executor: "answer once this function has `pods` serving pods". Asking twice starts nothing twice. */
export const CAPACITY_PATH = "/cladding/v1/capacity";

export interface CapacityRequest extends Ref {
  pods: number;
  cause?: TraceContext;
}

export interface CapacityResponse {
  /** The newest serving pods, so that the router need not wait for its watch to bring them. */
  pods: FunctionPod[];
  /** Those that have loaded, as they will be once the write that says so has arrived. */
  expected?: FunctionPod[];
}

/** In a fetcher's answer to an order: how long each of its steps took, in milliseconds. */
export const SERVER_TIMING_HEADER = "server-timing";
export const FETCHER_STEPS = ["fetch", "load"] as const;

/** Router to executor: "hold room for one request for as long as this call stays open". */
export const PERMIT_PATH = "/cladding/v1/slot";

export interface PermitRequest extends Ref {
  /** UIDs of pods that the router cannot reach. */
  avoid: string[];
  cause?: TraceContext;
}

/** In the answer: the UID of the pod that has the room. */
export const PERMIT_POD_HEADER = "x-cladding-pod";

/** Executor to router: "stop using these pods, and tell me which pods you use". */
export const POD_USAGE_PATH = "/cladding/v1/usage";

export interface PodUsageRequest {
  retire: string[];
  /** How far back `used` should reach. */
  windowMs: number;
}

/** Pods by UID. */
export interface PodUsageResponse {
  inFlight: string[];
  used: string[];
  /** Pods that have stopped answering. */
  stuck: string[];
}

/** To a router, with an HTTPTrigger's `Ref`: "what have you sent along this route under its present weights?" */
export const CANARY_STATS_PATH = "/cladding/v1/tally";

export interface RequestCounts {
  calls: number;
  failures: number;
}

/** Both by Function name. */
export interface CanaryStats {
  weights: Record<string, number>;
  counts: Record<string, RequestCounts>;
}

/** Tenant controller to every component's health port: a `WatchReport` a line, for as long as it listens. */
export const WATCHES_PATH = "/cladding/v1/watches";

/** An empty object is sent this often, so that silence means a broken connection. */
export const WATCH_HEARTBEAT_MS = 10_000;

export const EVERY_TENANT = "";

export interface WatchReport {
  tenant: string;
  /** `suspect` is an event and no state: something was refused that the tenant's bindings or keys should allow. */
  state: "following" | "refused" | "unknown" | "suspect";
  message?: string;
}

/** On the health port, with `?tenant=`. A component gives `Amounts`, and the tenant controller a `BudgetUsage`. */
export const BUDGET_USAGE_PATH = "/cladding/v1/use";
export const CONTROLLER_SERVICE = "tenantcontroller";

/** Propagator to tenant controller, with `?name=`: `true` if that namespace exists. Cluster DNS tells any pod as much. */
export const NAMESPACE_PATH = "/cladding/v1/namespace";

export interface BudgetUsage {
  budget: Amounts;
  use: Amounts;
}

/** The executor's status for a tenant that has all the pods of its budget. */
export const OVER_POD_BUDGET = 507;

/** And for one whose ResourceQuota refuses a pod. */
export const OVER_QUOTA = 509;

/** Executor to fetcher. */
export const SPECIALIZE_PATH = "/specialize";

/** The same, but a pod that has had either call before answers 409. So it can be sent before the claim. */
export const FIRST_LOAD_PATH = "/specialize-unused";

export interface StoredArchive {
  url: string;
  checksum?: { sum?: string };
}

export interface SpecializeRequest {
  FetchReq: {
    fetchType: typeof FETCH_DEPLOYMENT;
    package: Ref;
    filename: string;
    keeparchive: boolean;
    secretList: Ref[] | null;
    configMapList: Ref[] | null;
    /** The Environment's `imagepullsecret`, for an OCI package whose own do not get it. */
    pullSecret?: string;
    /** The Package's deployment, if it is in our storage, so that its download need not wait for a read of the Package. */
    stored?: StoredArchive;
  };
  /** Passed on to the runtime. */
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

/** Kubelet to fetcher, as the runtime's startup probe: it answers when the runtime has loaded the `StartupRequest`. */
export const LOADED_PATH = "/cladding/v1/loaded";

/** Kubelet to fetcher, as the runtime's `preStop` hook: it answers when the runtime has no request left. */
export const DRAIN_PATH = "/cladding/v1/drain";

export const FETCH_SOURCE = 0;
export const FETCH_DEPLOYMENT = 1;

/** Buildermgr to a builder's fetcher: put a source into the shared folder, and store what was made of it. */
export const FETCH_PATH = "/fetch";
export const UPLOAD_PATH = "/upload";

/** Fission's fetcher answers with nothing. */
export interface FetchResponse {
  /** What to send the builder in place of the command that the request had. */
  command?: string;
  /** The source was this one folder, and is built inside it. The upload puts the result back under the name. */
  topFolder?: string;
}

export interface UploadResponse {
  archiveDownloadUrl: string;
  checksum: { type: "sha256"; sum: string };
}

/** Buildermgr to builder. The server is part of the user's image, so this is Fission's protocol exactly. */
export const BUILD_PATH = "/";
export const CLEAN_PATH = "/clean";

export interface BuildResponse {
  artifactFilename: string;
  buildLogs: string;
}

/** On a fetcher's refusal: which step failed, as a condition's reason. */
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

/** The URL that a Package stores for an archive in our storage. */
export function archiveUrl(controlPlane: string, id: string): string {
  return `http://${STORAGE_SERVICE}.${controlPlane}${archiveTarget(id)}`;
}

/** Only these URLs are signed, and they are sent to our own Service, so a signature never goes where a tenant says. */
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

/** The internal listener's path for a function. Those in `default` go without their namespace. */
export function internalFunctionPath({ namespace, name }: Ref): string {
  return `/fission-function/${namespace === "default" ? "" : `${namespace}/`}${name}`;
}

/** The body of an error that the router makes itself. */
export interface RouterError {
  component: "router" | "executor" | "function" | "timeout";
  reason: string;
  requestId: string;
  /** From the request's `traceparent`, if it had one. */
  traceId?: string;
  /** With the reason `budget_exceeded`: which one. */
  budget?: BudgetName;
  /** With the reason `quota_exceeded`: the ResourceQuota's name. */
  quota?: string;
  /** What to do next. It is the same for every error of a reason, so it tells a stranger nothing. */
  hint: string;
  /** The cause. Only for callers who may see it. */
  message?: string;
}

export const COMPONENT_HEADER = "x-fission-component";
