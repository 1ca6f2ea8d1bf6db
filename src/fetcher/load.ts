/** Handles the executor's request to load a function: it checks the request, fetches the code and tells the runtime. */

import type { ServerResponse } from "node:http";
import { setImmediate } from "node:timers/promises";
import { isMountPath } from "../api/mount-paths.ts";
import {
  FETCH_CONFIGURED,
  FETCH_DEPLOYMENT,
  REQUEST_ID_HEADER,
  SERVER_TIMING_HEADER,
  type FETCHER_STEPS,
  type FileReference,
  type SpecializeRequest,
} from "../api/protocol.ts";
import { isRecord } from "../base/data.ts";
import { clientAbortSignal, HttpError } from "../base/http-server.ts";
import type { Logger } from "../base/log.ts";
import { idsOf, traceContextFrom } from "../base/tracing.ts";
import { FetcherError } from "./errors.ts";
import { fetchAll, type CodePlacer, type Fetcher } from "./fetch.ts";
import { loadIntoRuntime } from "./runtime-client.ts";
import type { TokenFiles } from "./token-files.ts";

/** Without `worker`, the function is loaded into the pod's only runtime. The caller sends the response. */
export async function loadFunction(
  { fetcher, tokens, log }: { fetcher: Fetcher; tokens: TokenFiles; log: Logger },
  specialization: SpecializeRequest,
  response: ServerResponse,
  worker?: { origin: Promise<string>; place: CodePlacer },
): Promise<void> {
  const signal = clientAbortSignal(response);
  const { [REQUEST_ID_HEADER]: requestId, traceparent } = response.req.headers;
  const fields = {
    package: specialization.FetchReq.package.name,
    ...idsOf(traceContextFrom(requestId, traceparent)),
  };
  try {
    await withServerTiming("fetch", response, () =>
      // The token is written while the fetcher waits for the code.
      Promise.all([
        fetchAll(fetcher, specialization, signal, worker?.place),
        setImmediate().then(() => tokens.add(specialization)),
      ]),
    );
    await withServerTiming("load", response, () =>
      loadIntoRuntime(fetcher, specialization, signal, worker?.origin),
    );
  } catch (error) {
    if (error instanceof FetcherError)
      log.warn("cannot load the function", { ...fields, reason: error.reason });
    throw error;
  }
  void setImmediate().then(() => log.info("specialized", fields));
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

/** Returns `filename`, or throws a 400 error if it could name a path outside its folder. */
export function requirePlainName(filename: unknown): string {
  if (typeof filename === "string" && /^\w[\w.-]*$/.test(filename)) return filename;
  throw new HttpError(400, "filename must be a plain file name.");
}

export function parseRequest(body: Record<string, unknown>): SpecializeRequest {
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
