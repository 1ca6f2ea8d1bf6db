/**
 * The supervisor, which is the main process of a packed pod's runtime container. Its arguments are the command of a
 * runtime. It starts one worker for each function at the fetcher's request. Routers send requests straight to a worker.
 */

import type { IncomingMessage } from "node:http";
import { RUNTIME_VARIABLE } from "../../src/api/runtimes.ts";
import {
  START_WORKER_PATH,
  STOP_WORKER_PATH,
  WORKER_REPORT_PATH,
  type StopWorkerRequest,
  type WorkerSettings,
} from "../../src/api/worker-protocol.ts";
import { bodyOf, listen, routes, sendJson } from "../../src/base/http-server.ts";
import { stdoutLogger } from "../../src/base/log.ts";
import { KIB, readLimited } from "../../src/base/streams.ts";
import { optimizeForMemory } from "../../src/base/v8-flags.ts";
import { forking, spawning } from "./launch.ts";
import { Workers } from "./workers.ts";
import { shrinkHeapWhenIdle } from "../../src/base/garbage-collection.ts";

optimizeForMemory();
shrinkHeapWhenIdle();
if (process.env.CLADDING_NODE_OPTIONS) process.env.NODE_OPTIONS = process.env.CLADDING_NODE_OPTIONS;
const launcher = process.env[RUNTIME_VARIABLE] === "python" ? forking : spawning;
const workers = new Workers(launcher(process.argv.slice(2)));

const jsonOf = async <T>(request: IncomingMessage) =>
  JSON.parse((await readLimited(bodyOf(request), KIB)).toString()) as T;

const handler = routes({
  [`POST ${START_WORKER_PATH}`]: async (request, response) =>
    sendJson(response, 200, { port: await workers.assign(await jsonOf<WorkerSettings>(request)) }),
  [`POST ${STOP_WORKER_PATH}`]: async (request, response) => {
    workers.stop(await jsonOf<StopWorkerRequest>(request));
    sendJson(response, 200, {});
  },
  [`POST ${WORKER_REPORT_PATH}`]: async (request, response) =>
    sendJson(response, 200, await workers.report((await jsonOf<{ waitMs: number }>(request)).waitMs)),
});

process.on("exit", () => workers.killAll());
process.once("SIGTERM", () => {
  process.on("SIGTERM", () => undefined);
  void workers.stopAll().then(() => process.stdout.write("", () => process.exit(0)));
});

// The pod counts as ready once the supervisor listens. Its requests are not signed, so only the pod itself reaches it.
await workers.startSpare();
await listen({ host: "127.0.0.1", port: Number(process.env.RUNTIME_PORT ?? 8888) }, handler, stdoutLogger);
