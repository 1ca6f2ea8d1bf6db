/** The routes of the fetcher in a function pod. */

import { writeFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { KEYS_PATH, type KeyReport } from "../api/key-rotation.ts";
import { isMountPath } from "../api/mount-paths.ts";
import { Port } from "../api/names.ts";
import {
  DRAIN_PATH,
  FETCH_CONFIGURED,
  FETCH_DEPLOYMENT,
  FIRST_LOAD_PATH,
  LOADED_PATH,
  REQUEST_ID_HEADER,
  SPECIALIZE_PATH,
  SERVER_TIMING_HEADER,
  type FETCHER_STEPS,
  type FileReference,
  type SpecializeRequest,
} from "../api/protocol.ts";
import { fetcherKeyIds } from "../auth/keyring.ts";
import { verifiedJson } from "../auth/verify.ts";
import { isRecord } from "../base/data.ts";
import { errorCodeOf } from "../base/errors.ts";
import { isListening } from "../base/http-client.ts";
import {
  sendOk,
  clientAbortSignal,
  HttpError,
  routes,
  sendJson,
  sendText,
  type Handler,
} from "../base/http-server.ts";
import type { Logger } from "../base/log.ts";
import { traceContextFrom, idsOf } from "../base/tracing.ts";
import { FetcherError } from "./errors.ts";
import { fetchAll, type Fetcher } from "./fetch.ts";
import { loadIntoRuntime } from "./runtime-client.ts";
import type { TokenFiles } from "./token-files.ts";

/** The conditions that the kubelet waits for, through the fetcher, on behalf of the runtime container. */
interface LifecycleWaiters {
  drained: () => Promise<void>;
  /** Set only in a pod that loads its function at startup. */
  loaded?: () => Promise<void>;
}

export function fetcherRoutes(
  fetcher: Fetcher,
  { drained, loaded }: LifecycleWaiters,
  tokens: TokenFiles,
  log: Logger,
): Handler {
  const specialize = async (request: IncomingMessage, response: ServerResponse, mustBeFirst: boolean) => {
    const specialization = parseRequest(await verifiedJson(request, fetcher.keys?.("fetcher")));
    if (!markUsed(fetcher) && mustBeFirst)
      throw new HttpError(409, "This pod has already been used for a function.");
    const signal = clientAbortSignal(response);
    const { [REQUEST_ID_HEADER]: requestId, traceparent } = request.headers;
    const fields = {
      package: specialization.FetchReq.package.name,
      ...idsOf(traceContextFrom(requestId, traceparent)),
    };
    try {
      await withServerTiming("fetch", response, () =>
        // The token is written while the fetcher waits for the code.
        Promise.all([
          fetchAll(fetcher, specialization, signal),
          setImmediate().then(() => tokens.add(specialization)),
        ]),
      );
      await withServerTiming("load", response, () => loadIntoRuntime(fetcher, specialization, signal));
    } catch (error) {
      if (error instanceof FetcherError)
        log.warn("cannot load the function", { ...fields, reason: error.reason });
      throw error;
    }
    sendText(response, 200, "");
    log.info("specialized", fields);
  };

  return routes({
    "GET /healthz": sendOk,
    [`GET ${KEYS_PATH}`]: (request, response) => {
      // A rotation retires the old key after this report, so no token may still depend on that key.
      tokens.renew();
      return keyReportHandler(fetcher)(request, response);
    },
    [`GET ${DRAIN_PATH}`]: (request, response) => drained().then(() => sendOk(request, response)),
    ...(loaded && {
      [`GET ${LOADED_PATH}`]: (request, response) => loaded().then(() => sendOk(request, response)),
    }),
    "GET /readiness-healthz": readinessHandler(fetcher.addresses.sibling(Port.runtime)),
    [`POST ${SPECIALIZE_PATH}`]: (request, response) => specialize(request, response, false),
    ...(!loaded && {
      [`POST ${FIRST_LOAD_PATH}`]: async (request, response) => {
        await specialize(request, response, true);
        // The pod fetches nothing more, so it no longer needs a connection to the API server.
        fetcher.kube.close();
      },
    }),
  });
}

/**
 * Runs a step and adds its duration to the `Server-Timing` header for the executor, even if the step fails.
 */
async function withServerTiming(
  step: (typeof FETCHER_STEPS)[number],
  response: ServerResponse,
  work: () => Promise<unknown>,
) {
  const startedAt = performance.now();
  try {
    await work();
  } finally {
    response.appendHeader(SERVER_TIMING_HEADER, `${step};dur=${(performance.now() - startedAt).toFixed(2)}`);
  }
}

/**
 * Marks the pod as used, and returns whether this is its first use. The marker is a file, to survive a
 * restart.
 */
function markUsed({ dirs }: Fetcher): boolean {
  try {
    writeFileSync(join(dirs.code, ".used"), "", { flag: "wx" });
    return true;
  } catch (error) {
    if (errorCodeOf(error) === "EEXIST") return false;
    throw error;
  }
}

/**
 * Returns a handler that checks the main container's port. Runtimes and builders have no common health route.
 */
export function readinessHandler(origin: string): Handler {
  return async (_, response) => {
    if (await isListening(origin)) sendText(response, 200, "");
    else sendText(response, 503, "The main container is not listening yet.");
  };
}

/**
 * Returns a handler that reports the fetcher's key IDs. Each phase of a key rotation waits for these reports.
 */
export function keyReportHandler({ keys }: Fetcher): Handler {
  return (_, response) =>
    sendJson(response, 200, {
      keys: keys ? fetcherKeyIds(keys) : [],
      acceptsUnsigned: !keys,
    } satisfies KeyReport);
}

/** Returns `filename`, or throws a 400 error if it could name a path outside its folder. */
export function requirePlainName(filename: unknown): string {
  if (typeof filename === "string" && /^\w[\w.-]*$/.test(filename)) return filename;
  throw new HttpError(400, "filename must be a plain file name.");
}

function parseRequest(body: Record<string, unknown>): SpecializeRequest {
  const { FetchReq: fetch, LoadReq: load } = body;
  const isNamed = (ref: unknown) => isRecord(ref) && typeof ref.name === "string";
  const isList = (refs: unknown) => !refs || (Array.isArray(refs) && refs.every(isNamed));

  if (
    !isRecord(fetch) ||
    !isRecord(load) ||
    ![FETCH_DEPLOYMENT, FETCH_CONFIGURED].some((type) => type === fetch.fetchType)
  ) {
    throw new HttpError(400, `Send FetchReq, with fetchType ${FETCH_DEPLOYMENT}, and LoadReq.`);
  }
  if (!isNamed(fetch.package) || !isList(fetch.secretList) || !isList(fetch.configMapList)) {
    throw new HttpError(400, "The package, and each Secret and ConfigMap, needs a name.");
  }
  requirePlainName(fetch.filename);
  for (const { mountPath = "" } of [
    fetch.secretList ?? [],
    fetch.configMapList ?? [],
  ].flat() as FileReference[])
    if (!isMountPath(mountPath)) throw new HttpError(400, "A mountPath must stay inside its volume.");
  if (typeof load.functionName !== "string") load.functionName = "";
  return body as unknown as SpecializeRequest;
}
