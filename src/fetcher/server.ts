import { KEYS_PATH, type KeyReport } from "../api/keys.ts";
import { Port } from "../api/names.ts";
import {
  DRAIN_PATH,
  FAILURE_REASON_HEADER,
  FETCH_DEPLOYMENT,
  LOADED_PATH,
  SPECIALIZE_PATH,
  type SpecializeRequest,
} from "../api/protocol.ts";
import { fetcherKeyIds } from "../auth/keyring.ts";
import { verifiedJson } from "../auth/verify.ts";
import { isRecord } from "../base/data.ts";
import { isListening } from "../base/http-client.ts";
import {
  answerOk,
  callerSignal,
  HttpError,
  routes,
  sendJson,
  sendText,
  type Handler,
} from "../base/http-server.ts";
import type { Logger } from "../base/log.ts";
import { Failure } from "./failure.ts";
import { fetchAll, type Fetcher } from "./fetch.ts";
import { load } from "./runtime.ts";

/** What the kubelet waits for on the runtime's behalf. */
interface Waits {
  drained: () => Promise<void>;
  /** Only in a pod that loads its function by itself. */
  loaded?: () => Promise<void>;
}

export function fetcherRoutes(fetcher: Fetcher, { drained, loaded }: Waits, log: Logger): Handler {
  const runtime = fetcher.network.sibling(Port.runtime);
  return routes({
    "GET /healthz": answerOk,
    [`GET ${KEYS_PATH}`]: keyReportOf(fetcher),
    [`GET ${DRAIN_PATH}`]: (request, response) => drained().then(() => answerOk(request, response)),
    ...(loaded && {
      [`GET ${LOADED_PATH}`]: (request, response) => loaded().then(() => answerOk(request, response)),
    }),
    "GET /readiness-healthz": readinessOf(runtime),
    [`POST ${SPECIALIZE_PATH}`]: async (request, response) => {
      const { FetchReq, LoadReq } = parseRequest(await verifiedJson(request, fetcher.keys?.("fetcher")));
      const signal = callerSignal(response);
      try {
        await fetchAll(fetcher, FetchReq, signal);
        await load(runtime, LoadReq, signal);
      } catch (error) {
        if (error instanceof Failure) response.setHeader(FAILURE_REASON_HEADER, error.reason);
        throw error;
      }
      log.info("specialized", { package: FetchReq.package.name });
      sendText(response, 200, "");
    },
  });
}

/** Runtimes share no health route, but all of them open their port when they are ready. So do builders. */
export function readinessOf(origin: string): Handler {
  return async (_, response) => {
    if (await isListening(origin)) sendText(response, 200, "");
    else sendText(response, 503, "The main container is not listening yet.");
  };
}

/** A rotation takes its next step once every fetcher has said that it has the last one's keys. */
export function keyReportOf({ keys }: Fetcher): Handler {
  return (_, response) =>
    sendJson(response, 200, {
      keys: keys ? fetcherKeyIds(keys) : [],
      acceptsUnsigned: !keys,
    } satisfies KeyReport);
}

export function plainName(filename: unknown): string {
  if (typeof filename === "string" && /^\w[\w.-]*$/.test(filename)) return filename;
  throw new HttpError(400, "filename must be a plain file name.");
}

function parseRequest(body: Record<string, unknown>): SpecializeRequest {
  const { FetchReq: fetch, LoadReq: load } = body;
  const isNamed = (ref: unknown) => isRecord(ref) && typeof ref.name === "string";
  const isList = (refs: unknown) => !refs || (Array.isArray(refs) && refs.every(isNamed));

  if (!isRecord(fetch) || !isRecord(load) || fetch.fetchType !== FETCH_DEPLOYMENT) {
    throw new HttpError(400, `Send FetchReq, with fetchType ${FETCH_DEPLOYMENT}, and LoadReq.`);
  }
  if (!isNamed(fetch.package) || !isList(fetch.secretList) || !isList(fetch.configMapList)) {
    throw new HttpError(400, "The package, and each Secret and ConfigMap, needs a name.");
  }
  plainName(fetch.filename);
  return body as unknown as SpecializeRequest;
}
