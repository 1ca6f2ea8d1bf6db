/**
 * Runs one attempt of a build on a builder pod: fetch the source, run the command, upload the result, and
 * clean up.
 */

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
import { builtInRuntimeOf } from "../api/runtimes.ts";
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
import { tailBuildLog } from "./log-tail.ts";

export type BuildResult =
  { phase: "succeeded"; upload: UploadResponse } | { phase: "failed"; condition: ConditionState };

export interface BuildRequest {
  pkg: Package;
  env: Environment;
  pod: Stored<Pod>;
  /** Whether a built-in builder must install the dependencies again, even if it has them in its cache. */
  isFresh: boolean;
}

export interface BuildHooks {
  signal: AbortSignal;
  podGone: AbortSignal;
  /** Called with the end of the output so far. */
  onLog: (log: string) => void;
  /** Called if the pod still has files or a running command, which only replacing the pod will remove. */
  onNeedsCleanup: () => void;
}

type Service = "fetcher" | "builder";

const MAX_LOG_LENGTH = 64 * KIB;

/** Runs the build, and removes its files from the pod however it ends. It never rejects. */
export async function runBuild(
  context: KeyedContext,
  request: BuildRequest,
  { signal, podGone, onLog, onNeedsCleanup }: BuildHooks,
): Promise<BuildResult> {
  const { pkg, env, pod, isFresh } = request;
  const requests = linkedAbortController(signal);
  onAbort(podGone, () => requests.abort());
  const { post, clean } = podClientOf(context, request);
  const redact = redactorOf(context, request);
  const source = `source-${randomBytes(6).toString("hex")}`;
  let artifact: string | undefined;
  let isCommandRunning = false;

  const runCommand = async (command: string | undefined) => {
    const tailing = linkedAbortController(requests.signal);
    const tailed = tailBuildLog(context, { pod: refOf(pod), source, redact }, onLog, tailing.signal);
    isCommandRunning = true;
    try {
      // Other builders get only the fields of Fission's protocol.
      const body = { srcPkgFilename: source, command, ...(builtInRuntimeOf(env) && { fresh: isFresh }) };
      const built = await post("builder", BUILD_PATH, body, requests.signal);
      isCommandRunning = false;
      return built;
    } finally {
      tailing.abort();
      await tailed;
    }
  };

  try {
    const command = pkg.spec.buildcmd || env.spec.builder?.command;
    const fetchRequest = { fetchType: FETCH_SOURCE, package: refOf(pkg), filename: source, command };
    const fetched = await post("fetcher", FETCH_PATH, fetchRequest, requests.signal);
    if (fetched.reason === "ArchiveInvalid" || fetched.reason === "ChecksumMismatch")
      return failure("BuildFailed", fetched.text);
    if (!fetched.ok) return failure("SourceUnavailable", fetched.text);

    const { topFolder, command: resolvedCommand } = (parseJson(fetched.text) ?? {}) as FetchResponse;
    const built = await runCommand(resolvedCommand ?? command);
    const { artifactFilename, log } = parseBuildResponse(redact(built.text));
    artifact = artifactFilename;
    onLog(log);
    // The builder also rejects the clean-up request, so it is replaced by a pod that has the current key.
    if (built.status === 401)
      return failure("BuilderLost", "The builder does not have the tenant's current key.");
    const lastLines = log.trim().split("\n").slice(-8).join("\n");
    if (!built.ok)
      return failure("BuildFailed", `The build failed. The end of status.buildlog:\n${lastLines}`);

    // Only Fission's fetcher needs to be given the URL of storagesvc.
    const storagesvcurl = `http://${STORAGE_SERVICE}.${context.controlPlane}`;
    const archivepackage = !env.spec.keeparchive;
    const uploadRequest = { filename: artifact, topFolder, archivepackage, storagesvcurl };
    const uploaded = await post("fetcher", UPLOAD_PATH, uploadRequest, requests.signal);
    if (uploaded.status === 400) return failure("BuildFailed", uploaded.text);
    if (!uploaded.ok) return failure("UploadFailed", `The result cannot be stored: ${uploaded.text}`);
    return { phase: "succeeded", upload: JSON.parse(uploaded.text) as UploadResponse };
  } catch (error) {
    if (podGone.aborted) return failure("BuilderLost", "The builder pod was deleted or evicted.");
    const message = `The builder pod has stopped answering (${messageOf(error)}). It may need more memory.`;
    return failure("BuilderLost", message);
  } finally {
    const cleanUp = async (signal: AbortSignal) => {
      const { headers } = await clean(source, signal);
      if (artifact) await clean(artifact, signal);
      return !isCommandRunning || STOPPED_HEADER in headers;
    };
    requests.abort();
    if (!(await withDeadline(MINUTE, podGone, cleanUp).catch(() => false))) onNeedsCleanup();
  }
}

/** Returns the result of a failed attempt. */
export function failure(reason: string, message: string): BuildResult {
  return { phase: "failed", condition: stalled(reason, message) };
}

/**
 * Returns a function that hides the builder's keys in a text. A stock builder passes its key to the command,
 * which may print its environment, and more people can read Packages than Secrets.
 */
function redactorOf({ keys }: KeyedContext, { pkg }: BuildRequest): (text: string) => string {
  const secrets = keys?.("builder", namespaceOf(pkg)).map((key) => encodeKey(key).toString()) ?? [];
  return (text) => secrets.reduce((rest, secret) => rest.replaceAll(secret, "[hidden]"), text);
}

/**
 * Parses the response defensively, because the builder's server is part of the tenant's image and may send
 * anything.
 */
function parseBuildResponse(text: string) {
  const { artifactFilename, buildLogs } = (parseJson(text) ?? {}) as Record<keyof BuildResponse, unknown>;
  return {
    artifactFilename: typeof artifactFilename === "string" ? artifactFilename : undefined,
    log: (typeof buildLogs === "string" ? buildLogs : text).slice(-MAX_LOG_LENGTH).toWellFormed(),
  };
}

function podClientOf({ addresses, keys, fission, tenants }: KeyedContext, { pkg, pod }: BuildRequest) {
  const tenant = namespaceOf(pkg);
  // A builder keeps the key that it started with, and a key rotation may advance during a build.
  const keyOf = (service: Service) =>
    keys?.(service, tenant).find((key) => hasBuilderKey(pod, key)) ?? fission.keyFor(service, tenant, pod);
  const clientFor = (service: Service) => {
    const origin = addresses.pod(pod, Port[service]);
    if (!origin) throw new Error("the pod has no address");
    return httpClient(origin);
  };
  return {
    post: async (service: Service, target: string, body: object, signal: AbortSignal) => {
      const response = await clientFor(service)(signedPost(keyOf(service), target, body, signal));
      if (response.status === 401) {
        authFailures.add("refused", service);
        tenants.health.requestRepair(tenant);
      }
      const reason = response.headers[FAILURE_REASON_HEADER];
      const text = await textOf(response, 32 * MIB);
      return { ok: isSuccess(response), status: response.status, reason, text };
    },
    clean: async (name: string, signal: AbortSignal) => {
      const request = { method: "DELETE", target: withQuery(CLEAN_PATH, { name }), signal };
      const response = await clientFor("builder")(signed({ key: keyOf("builder") }, request));
      const text = await textOf(response);
      if (!isSuccess(response)) throw new Error(text);
      return response;
    },
  };
}
