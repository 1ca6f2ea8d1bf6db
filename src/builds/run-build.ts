/** One build: the calls to a builder pod. */
import { randomBytes } from "node:crypto";
import type { Pod } from "kubernetes-types/core/v1.js";
import { STOPPED_HEADER } from "../api/builder-protocol.ts";
import type { Environment, Package } from "../api/kinds.ts";
import { Port } from "../api/names.ts";
import {
  BUILD_PATH,
  CLEAN_PATH,
  FAILURE_REASON_HEADER,
  FETCH_PATH,
  FETCH_SOURCE,
  STORAGE_SERVICE,
  UPLOAD_PATH,
  type BuildResponse,
  type FetchResponse,
  type UploadResponse,
} from "../api/protocol.ts";
import { encodeKey } from "../auth/derive.ts";
import { signed, signedPost } from "../auth/sign.ts";
import { authFailures } from "../auth/metrics.ts";
import { parseJson } from "../base/data.ts";
import { messageOf } from "../base/errors.ts";
import { httpClient, isSuccess, textOf } from "../base/http-client.ts";
import { KIB, MIB } from "../base/streams.ts";
import { linkedAbortController, MINUTE, onAbort, withDeadline } from "../base/time.ts";
import { withQuery } from "../kube/client.ts";
import { stalled, type ConditionState } from "../kube/conditions.ts";
import { namespaceOf, refOf, type Stored } from "../kube/objects.ts";
import type { KeyedContext } from "../component/context.ts";
import { hasBuilderKey } from "./builder-keys.ts";
import { followBuild } from "./log-tail.ts";

export type Outcome = { stored: UploadResponse } | { failure: ConditionState; mayPass: boolean };

export interface Order {
  pkg: Package;
  env: Environment;
  pod: Stored<Pod>;
}

export interface Supervision {
  signal: AbortSignal;
  podGone: AbortSignal;
  /** With the end of the output so far. */
  onLog: (log: string) => void;
  /** The pod is left with files or a running command that only its replacement will get rid of. */
  onLitter: () => void;
}

type Service = "fetcher" | "builder";

const LONGEST_LOG = 64 * KIB;

/** It never rejects. The pod's scratch space is given back however it ends. */
export async function build(
  context: KeyedContext,
  order: Order,
  { signal, podGone, onLog, onLitter }: Supervision,
): Promise<Outcome> {
  const { pkg, env, pod } = order;
  const calls = linkedAbortController(signal);
  onAbort(podGone, () => calls.abort());
  const { post, clean } = clientOf(context, order);
  const redact = redactorOf(context, order);
  const source = `source-${randomBytes(6).toString("hex")}`;
  let artifact: string | undefined;
  let isCommandRunning = false;

  const runCommand = async (command: string | undefined) => {
    const following = linkedAbortController(calls.signal);
    const followed = followBuild(context.kube, { pod: refOf(pod), source, redact }, onLog, following.signal);
    isCommandRunning = true;
    try {
      const built = await post("builder", BUILD_PATH, { srcPkgFilename: source, command }, calls.signal);
      isCommandRunning = false;
      return built;
    } finally {
      following.abort();
      await followed;
    }
  };

  try {
    const command = pkg.spec.buildcmd || env.spec.builder?.command;
    const wanted = { fetchType: FETCH_SOURCE, package: refOf(pkg), filename: source, command };
    const fetched = await post("fetcher", FETCH_PATH, wanted, calls.signal);
    if (fetched.reason === "ArchiveInvalid" || fetched.reason === "ChecksumMismatch")
      return lasting(fetched.text);
    if (!fetched.ok) return passing("SourceUnavailable", fetched.text);

    const prepared = (parseJson(fetched.text) ?? {}) as FetchResponse;
    const built = await runCommand(prepared.command ?? command);
    const { artifactFilename, log } = parseBuild(redact(built.text));
    artifact = artifactFilename;
    onLog(log);
    // It refuses to clean too, and so is replaced by one that has read the present key.
    if (built.status === 401) return passing("BuilderLost", "The builder has other keys than the tenant's.");
    if (!built.ok)
      return lasting(
        `The build failed. The end of status.buildlog:\n${log.trim().split("\n").slice(-8).join("\n")}`,
      );

    // Only Fission's fetcher has to be told where storage is.
    const storagesvcurl = `http://${STORAGE_SERVICE}.${context.controlPlane}`;
    const made = {
      filename: artifact,
      topFolder: prepared.topFolder,
      archivepackage: !env.spec.keeparchive,
      storagesvcurl,
    };
    const uploaded = await post("fetcher", UPLOAD_PATH, made, calls.signal);
    if (uploaded.status === 400) return lasting(uploaded.text);
    if (!uploaded.ok) return passing("UploadFailed", `The result cannot be stored: ${uploaded.text}`);
    return { stored: JSON.parse(uploaded.text) as UploadResponse };
  } catch (error) {
    return passing(
      "BuilderLost",
      podGone.aborted
        ? "The builder pod was deleted or evicted."
        : `The builder pod has stopped answering (${messageOf(error)}). It may need more memory.`,
    );
  } finally {
    const tidy = async (signal: AbortSignal) => {
      const { headers } = await clean(source, signal);
      if (artifact) await clean(artifact, signal);
      return !isCommandRunning || STOPPED_HEADER in headers;
    };
    calls.abort();
    if (!(await withDeadline(MINUTE, podGone, tidy).catch(() => false))) onLitter();
  }
}

function passing(reason: string, message: string): Outcome {
  return { failure: stalled(reason, message), mayPass: true };
}

function lasting(message: string): Outcome {
  return { failure: stalled("BuildFailed", message), mayPass: false };
}

/** A stock builder hands its key to the command, which may well print its variables. More people read Packages than Secrets. */
function redactorOf({ keys }: KeyedContext, { pkg }: Order): (text: string) => string {
  const secrets = keys?.("builder", namespaceOf(pkg)).map((key) => encodeKey(key).toString()) ?? [];
  return (text) => secrets.reduce((rest, secret) => rest.replaceAll(secret, "[hidden]"), text);
}

/** The server is part of the tenant's image, and may answer anything. */
function parseBuild(text: string) {
  const { artifactFilename, buildLogs } = (parseJson(text) ?? {}) as Partial<
    Record<keyof BuildResponse, unknown>
  >;
  return {
    artifactFilename: typeof artifactFilename === "string" ? artifactFilename : undefined,
    log: (typeof buildLogs === "string" ? buildLogs : text).slice(-LONGEST_LOG).toWellFormed(),
  };
}

function clientOf({ addresses, keys, fission, tenants }: KeyedContext, { pkg, pod }: Order) {
  const tenant = namespaceOf(pkg);
  // A builder keeps the key that it started with, and a build may outlast a step of a rotation.
  const keyOf = (service: Service) =>
    keys?.(service, tenant).find((key) => hasBuilderKey(pod, key)) ?? fission.keyFor(service, tenant, pod);
  const at = (service: Service) => {
    const origin = addresses.pod(pod, Port[service]);
    if (!origin) throw new Error("it has no address");
    return httpClient(origin);
  };
  return {
    post: async (service: Service, target: string, body: object, signal: AbortSignal) => {
      const answer = await at(service)(signedPost(keyOf(service), target, body, signal));
      if (answer.status === 401) {
        authFailures.add("refused", service);
        tenants.health.requestRepair(tenant);
      }
      const reason = answer.headers[FAILURE_REASON_HEADER];
      return { ok: isSuccess(answer), status: answer.status, reason, text: await textOf(answer, 32 * MIB) };
    },
    clean: async (name: string, signal: AbortSignal) => {
      const call = { method: "DELETE", target: withQuery(CLEAN_PATH, { name }), signal };
      const answer = await at("builder")(signed({ key: keyOf("builder") }, call));
      const text = await textOf(answer);
      if (!isSuccess(answer)) throw new Error(text);
      return answer;
    },
  };
}
