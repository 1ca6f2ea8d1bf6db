/** The routes of the fetcher in a function pod. */

import { writeFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { join } from "node:path";
import { KEYS_PATH, type KeyReport } from "../api/key-rotation.ts";
import { Port } from "../api/names.ts";
import { DRAIN_PATH, FIRST_LOAD_PATH, LOADED_PATH, SPECIALIZE_PATH } from "../api/protocol.ts";
import { fetcherKeyIds } from "../auth/keyring.ts";
import { verifiedJson } from "../auth/verify.ts";
import { errorCodeOf } from "../base/errors.ts";
import { isListening } from "../base/http-client.ts";
import { sendOk, HttpError, routes, sendJson, sendText, type Handler } from "../base/http-server.ts";
import type { Logger } from "../base/log.ts";
import type { Fetcher } from "./fetch.ts";
import { loadFunction, parseRequest } from "./load.ts";
import type { TokenFiles } from "./token-files.ts";
import { workerRoutes } from "./workers/routes.ts";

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
    await loadFunction({ fetcher, tokens, log }, specialization, response);
    sendText(response, 200, "");
  };

  const loadRoutes: Record<string, Handler> = {
    [`POST ${SPECIALIZE_PATH}`]: (request, response) => specialize(request, response, false),
    ...(!loaded && {
      [`POST ${FIRST_LOAD_PATH}`]: async (request, response) => {
        await specialize(request, response, true);
        // The pod fetches nothing more, so it no longer needs a connection to the API server.
        fetcher.kube.close();
      },
    }),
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
    ...(fetcher.hasWorkers ? workerRoutes(fetcher, tokens, log) : loadRoutes),
  });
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
