/** The routes of the fetcher in a packed pod, with which the executor starts, stops and watches workers. */

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  START_WORKER_PATH,
  STOP_WORKER_PATH,
  WORKER_NAME,
  WORKER_REPORT_PATH,
  type StartWorkerRequest,
  type StopWorkerRequest,
} from "../../api/worker-protocol.ts";
import { verifiedJson } from "../../auth/verify.ts";
import { errorCodeOf } from "../../base/errors.ts";
import { clientAbortSignal, HttpError, sendJson, type Handler } from "../../base/http-server.ts";
import type { Logger } from "../../base/log.ts";
import { LOOPBACK } from "../../kube/address-resolver.ts";
import type { Fetcher } from "../fetch.ts";
import { loadFunction, parseRequest } from "../load.ts";
import type { TokenFiles } from "../token-files.ts";
import { CODE_KEY, CodeCache } from "./code-cache.ts";
import { supervisorClient } from "./supervisor-client.ts";

export function workerRoutes(fetcher: Fetcher, tokens: TokenFiles, log: Logger): Record<string, Handler> {
  const [supervisor, cache] = [supervisorClient(fetcher.addresses), new CodeCache(fetcher.dirs.code)];
  const requireGroup = groupGuard(join(fetcher.dirs.code, ".group"));
  /** When each worker's start ended. A report that was made before then may not list the worker. */
  const startedAt = new Map<string, number>();

  return {
    [`POST ${START_WORKER_PATH}`]: async (request, response) => {
      const body = await verifiedJson(request, fetcher.keys?.("fetcher"));
      const [specialization, { worker, group, codeKey }] = [
        parseRequest(body),
        body as unknown as StartWorkerRequest,
      ];
      const name = specialization.FetchReq.filename;
      if (!WORKER_NAME.test(name) || !CODE_KEY.test(codeKey))
        throw new HttpError(400, "The worker's name or code is not valid.");
      requireGroup(group);
      startedAt.set(name, Infinity);
      const port = supervisor.start(worker);
      const origin = port.then((each) => `http://${LOOPBACK}:${each}`);
      // The load awaits it, unless the fetch has failed before.
      origin.catch(() => undefined);
      try {
        const place = (fetchTo: (path: string) => Promise<unknown>) => cache.link(name, codeKey, fetchTo);
        await loadFunction({ fetcher, tokens, log }, specialization, response, { origin, place });
        sendJson(response, 200, { port: await port });
      } catch (error) {
        // The worker's last lines may name the cause, so it gets a moment to write them.
        void port.then(() => supervisor.stop({ name, graceSeconds: 1 })).catch(() => undefined);
        throw error;
      } finally {
        startedAt.set(name, performance.now());
      }
    },

    [`POST ${STOP_WORKER_PATH}`]: async (request, response) => {
      const body = await verifiedJson(request, fetcher.keys?.("fetcher"));
      sendJson(response, 200, await supervisor.stop(body as unknown as StopWorkerRequest));
    },

    [`POST ${WORKER_REPORT_PATH}`]: async (request, response) => {
      const { waitMs } = await verifiedJson(request, fetcher.keys?.("fetcher"));
      const askedAt = performance.now();
      const report = await supervisor.report(Number(waitMs), clientAbortSignal(response));
      sendJson(response, 200, report);
      for (const [name, at] of startedAt) if (at < askedAt) startedAt.delete(name);
      const running = new Set([...startedAt.keys(), ...report.workers.map(({ name }) => name)]);
      tokens.keepOnly([...running].map((name) => name.replace(WORKER_NAME, "$1")));
      await cache
        .prune((name) => running.has(name))
        .catch((error: unknown) => log.warn("cannot remove unused code", { error }));
    },
  };
}

/** Returns a check that the pod gets the workers of only one group. The first group is in a file, to survive a restart. */
function groupGuard(file: string): (group: string) => void {
  let first: string | undefined;
  return (group) => {
    try {
      if (first === undefined) writeFileSync(file, group, { flag: "wx" });
    } catch (error) {
      if (errorCodeOf(error) !== "EEXIST") throw error;
    }
    if ((first ??= readFileSync(file, "utf8")) !== group)
      throw new HttpError(409, "This pod has been used for functions that may not share it with this one.");
  };
}
