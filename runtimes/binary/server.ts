/**
 * The binary runtime. Like Fission's binary-env, it runs a program or script for each request, with the
 * request body as stdin and stdout as the response body.
 */

import { readdir, stat } from "node:fs/promises";
import type { IncomingMessage, ServerResponse } from "node:http";
import { delimiter, dirname, join, posix } from "node:path";
import { Path, Port } from "../../src/api/names.ts";
import { REQUEST_ID_HEADER } from "../../src/api/protocol.ts";
import { isRecord, parseJson } from "../../src/base/data.ts";
import { ignoreMissing, messageOf } from "../../src/base/errors.ts";
import {
  sendOk,
  bodyOf,
  clientAbortSignal,
  HttpError,
  listen,
  splitTarget,
  type Handler,
} from "../../src/base/http-server.ts";
import { stdoutLogger } from "../../src/base/log.ts";
import { MIB, readLimited } from "../../src/base/streams.ts";
import { MAX_TIMER_MS, terminationSignal, whenAborted } from "../../src/base/time.ts";
import { commandFor } from "../executable.ts";
import {
  allWorkSettled,
  bindToInvocation,
  currentInvocation,
  IS_BUILT_IN,
  runInvocation,
  waitUntil,
} from "../invocation.ts";
import { isLoadRequest, LoadedFunctions } from "../loaded-functions.ts";
import { startCommand } from "../process.ts";
import { captureOutput } from "../request-output.ts";
import { setVariables } from "../variables.ts";
import { contentTypeOf } from "./content-type.ts";

const { RUNTIME_HOST, RUNTIME_PORT = Port.runtime, USERFUNC_DIR = Path.code } = process.env;

/** Output up to this size is buffered, so that a failing exit code can still become a 500 response. */
const MAX_BUFFERED_BYTES = MIB;

const functions = new LoadedFunctions<{ command: string[]; folder: string }>();

const specialize: Handler = async (request, response) => {
  const body = parseJson(await readLimited(bodyOf(request), MIB));
  const loadRequest = isRecord(body) ? body : {};
  if (functions.isRepeat(loadRequest)) return sendOk(request, response);
  const { filepath, functionName } = loadRequest;
  const code = typeof filepath === "string" && filepath ? filepath : `${Path.code}/user`;
  const register = functions.registrarFor(code, loadRequest);
  if (!register) throw new HttpError(400, "This pod already holds a function.");
  setVariables(diskPath(code));
  const file = await entryFile(code, typeof functionName === "string" ? functionName.trim() : "");
  const command = await commandFor(file).catch((error: unknown) => {
    throw new HttpError(500, messageOf(error));
  });
  register({ command, folder: dirname(file) });
  await sendOk(request, response);
};

/**
 * Maps a path in the code volume to its path on disk. Specialize requests are not signed, so other paths are
 * rejected.
 */
function diskPath(path: string): string {
  const inside = posix.relative(Path.code, path);
  if (inside.split("/")[0] === "..") throw new HttpError(400, `The code must lie in ${Path.code}.`);
  return join(USERFUNC_DIR, inside);
}

async function entryFile(code: string, entryPoint: string): Promise<string> {
  const kindOf = (path: string) => stat(diskPath(path)).catch(ignoreMissing);
  if (!(await kindOf(code))?.isDirectory()) return diskPath(code);
  const names = await readdir(diskPath(code));
  const file = posix.join(code, entryPoint || (names.length === 1 ? names.join() : ""));
  if ((await kindOf(file))?.isFile()) return diskPath(file);
  const cause = entryPoint ? `the archive has no file ${entryPoint}` : "the entry point must name a file";
  throw new HttpError(500, `${cause}. At the archive's top are: ${names.slice(0, 20).join(", ")}.`);
}

function requestEnv({ method, url, headers }: IncomingMessage, folder: string): NodeJS.ProcessEnv {
  // A `Proxy` header would become HTTP_PROXY, which most HTTP clients use as their proxy.
  const given = Object.entries(headers)
    .filter(([name]) => name !== "proxy")
    .map(([name, value]) => [`HTTP_${name.toUpperCase()}`, String(value)] as const);
  // Fission keeps the hyphens, but a shell cannot expand such a name. Set the name with underscores too.
  const expandable = given
    .filter(([name]) => name.includes("-"))
    .map(([name, value]) => [name.replaceAll("-", "_"), value] as const);
  return {
    ...Object.fromEntries([...given, ...expandable]),
    ...process.env,
    REQUEST_METHOD: method,
    REQUEST_URI: url,
    CONTENT_LENGTH: headers["content-length"] ?? (headers["transfer-encoding"] ? "-1" : "0"),
    PATH: [process.env.PATH, folder, USERFUNC_DIR].filter(Boolean).join(delimiter),
  };
}

async function invoke(request: IncomingMessage, response: ServerResponse): Promise<void> {
  const userFunction = functions.forRequest(request);
  if (!userFunction) throw new HttpError(500, "This pod does not hold the function.");
  const { command, folder } = userFunction;
  const env = requestEnv(request, folder);
  const { child, ended } = startCommand(command, { cwd: folder, env, signal: clientAbortSignal(response) });
  request.pipe(child.stdin);
  bindToInvocation(child.stderr);
  child.stderr.on("data", (chunk: Buffer) => process.stderr.write(chunk));

  const buffered: Buffer[] = [];
  let size = 0;
  const takeBuffered = () => {
    const output = Buffer.concat(buffered.splice(0));
    response.setHeader("content-type", contentTypeOf(output));
    return output;
  };
  child.stdout.on("data", function bufferOutput(chunk: Buffer) {
    buffered.push(chunk);
    size += chunk.length;
    if (size <= MAX_BUFFERED_BYTES) return;
    response.write(takeBuffered());
    child.stdout.off("data", bufferOutput).pipe(response, { end: false });
  });
  await ended.catch((error: unknown) => {
    // The program's last line may have no line break.
    currentInvocation()?.log?.flush();
    console.error(messageOf(error));
    throw new HttpError(500, "Internal server error");
  });
  response.end(response.headersSent ? undefined : takeBuffered());
}

const handler: Handler = (request, response) => {
  const { path } = splitTarget(request.url);
  if (isLoadRequest(request)) return specialize(request, response);
  // In a request from a router, the path belongs to the function.
  const isCall = IS_BUILT_IN && REQUEST_ID_HEADER in request.headers;
  if (path === "/healthz" && !isCall) return sendOk(request, response);
  const invoked = runInvocation(response, () => invoke(request, response));
  // A program whose caller has left is killed, but its last output may not have been logged yet.
  waitUntil(invoked.catch(() => undefined));
  return invoked;
};

if (IS_BUILT_IN) captureOutput(() => currentInvocation()?.log);

const listener = await listen({ host: RUNTIME_HOST, port: Number(RUNTIME_PORT) }, handler, stdoutLogger);
await whenAborted(terminationSignal());
// There is no timeout, because the kubelet kills the process after the pod's grace period.
await listener.close(MAX_TIMER_MS);
await allWorkSettled();
process.exit(0);
