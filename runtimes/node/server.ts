/** The Node.js runtime's server. It loads functions at the fetcher's request, and passes requests to them. */

import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { join, posix } from "node:path";
import { inspect } from "node:util";
import { isRecord, parseJson } from "../../src/base/data.ts";
import { messageOf } from "../../src/base/errors.ts";
import { bodyOf, splitTarget } from "../../src/base/http-server.ts";
import { UpgradableRequest } from "../../src/base/http-upgrade.ts";
import { redactValues } from "../../src/base/redact-values.ts";
import { MIB, readLimited } from "../../src/base/streams.ts";
import { allWorkSettled, currentInvocation, IS_BUILT_IN, runInvocation, runLoad } from "../invocation.ts";
import { isLoadRequest, LoadedFunctions } from "../loaded-functions.ts";
import { captureOutput } from "../request-output.ts";
import { setVariables } from "../variables.ts";
import { installCladdingGlobal } from "./cladding-global.ts";
import { sendError, sendInstead } from "./failure.ts";
import { serveFunction, type ServedFunction } from "./function.ts";
import { loadFunction } from "./load.ts";
import { mapStackTraces } from "./source-map.ts";
import { warmUp } from "./warm-up.ts";
import { serveWebSockets } from "./websockets.ts";
import { shrinkHeapWhenIdle } from "../../src/base/garbage-collection.ts";
import { connectToSupervisor } from "./supervisor-channel.ts";
import { loadWebGlobals, mayUseWebGlobals } from "./web-globals-loader.ts";

const { RUNTIME_HOST, RUNTIME_PORT = "8888", USERFUNC_DIR = "/userfunc" } = process.env;

const supervisor = connectToSupervisor();
const functions = new LoadedFunctions<ServedFunction>();

async function readLoadRequest(request: IncomingMessage): Promise<Record<string, unknown>> {
  if (splitTarget(request.url).path === "/specialize") return { filepath: "/userfunc/user" };
  const body = parseJson(await readLimited(bodyOf(request), MIB));
  return isRecord(body) ? body : {};
}

async function specialize(request: IncomingMessage, response: ServerResponse): Promise<void> {
  const loadRequest = await readLoadRequest(request);
  if (functions.isRepeat(loadRequest)) return void response.writeHead(202).end();
  const { filepath, functionName } = loadRequest;
  const inside = posix.relative("/userfunc", String(filepath));
  const register = functions.registrarFor(inside, loadRequest);
  if (!register) return sendInstead(response, 400, "This pod already holds a function.");
  // This request is not signed, so it may load code only from the folder that the fetcher writes.
  if (inside.startsWith("..")) return sendInstead(response, 400, "filepath must lie in /userfunc.");
  const code = join(USERFUNC_DIR, inside);
  const values = setVariables(code);
  try {
    const entryPoint = typeof functionName === "string" ? functionName.trim() : "";
    const usesWebGlobals = IS_BUILT_IN && mayUseWebGlobals(code);
    if (usesWebGlobals) await loadWebGlobals();
    const handler = await runLoad(loadRequest, () => loadFunction(code, entryPoint));
    register(await serveFunction(handler));
    response.writeHead(202).end();
    supervisor?.report([handler.kind, usesWebGlobals ? "fetch" : ""].join());
  } catch (error) {
    console.error(redactValues(inspect(error), values));
    sendInstead(response, 500, messageOf(error));
  }
}

function onRequest(request: IncomingMessage, response: ServerResponse): void {
  if (isLoadRequest(request))
    return void specialize(request, response).catch((error: unknown) => sendError(response, error));
  runInvocation(response, () => {
    const served = functions.forRequest(request);
    if (served) served.onRequest(request, response);
    else sendInstead(response, 500, "This pod does not hold the function.");
  });
}

mapStackTraces();
shrinkHeapWhenIdle();
if (IS_BUILT_IN) {
  captureOutput(() => currentInvocation()?.log);
  installCladdingGlobal();
}

const server = createServer(IS_BUILT_IN ? { IncomingMessage: UpgradableRequest } : {}, onRequest);

// Let the router close idle connections. Otherwise it could send a request on a connection that is closing.
server.keepAliveTimeout = 0;

const closeWebSockets = serveWebSockets(server, (request) => functions.forRequest(request));

// A pod counts as ready once the server listens, so a function's first request never waits for the warm-up.
await warmUp(onRequest, RUNTIME_HOST, supervisor?.kindsToWarmUp).catch(() => undefined);

server.listen({ host: RUNTIME_HOST, port: Number(RUNTIME_PORT) }, () => {
  // An uncaught error in one request must not end the process and fail the other requests.
  process.on("uncaughtException", (error) => console.error(error));
  supervisor?.report((server.address() as AddressInfo).port);
});

process.on("SIGTERM", () => {
  closeWebSockets();
  server.close(() => void allWorkSettled().then(() => process.exit(0)));
  setInterval(() => server.closeIdleConnections(), 50);
});
