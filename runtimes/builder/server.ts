/**
 * The builder, which implements Fission's builder protocol. `BUILDER_RECIPE` selects its default build
 * command.
 */

import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { cp, mkdir, readFile, rm, stat } from "node:fs/promises";
import { join, resolve } from "node:path";
import { logPrefix, STOPPED_HEADER } from "../../src/api/builder-protocol.ts";
import { KEYS_PATH, type KeyReport } from "../../src/api/key-rotation.ts";
import { Path, Port } from "../../src/api/names.ts";
import { BUILD_PATH, CLEAN_PATH, type BuildResponse } from "../../src/api/protocol.ts";
import { keyIdOf } from "../../src/auth/key-id.ts";
import type { Keys } from "../../src/auth/keyring.ts";
import { decodeKey } from "../../src/auth/derive.ts";
import { verifiedBody, verifiedJson } from "../../src/auth/verify.ts";
import { messageOf } from "../../src/base/errors.ts";
import {
  sendOk,
  clientAbortSignal,
  HttpError,
  listen,
  routes,
  sendJson,
  splitTarget,
} from "../../src/base/http-server.ts";
import { stdoutLogger } from "../../src/base/log.ts";
import { KIB } from "../../src/base/streams.ts";
import { linkedAbortController, terminationSignal, whenAborted } from "../../src/base/time.ts";
import { adviceOnEncoding } from "../../src/base/utf16.ts";
import { commandFor } from "../executable.ts";
import { startCommand } from "../process.ts";
import { eachLine } from "./output.ts";
import { npmLogin, RECIPES } from "./default-commands.ts";

const { FISSION_BUILDER_KEY: key, ...env } = process.env;
const keys: Keys | undefined = key ? [decodeKey(Buffer.from(key))] : undefined;
const root = env.PACKAGES_DIR ?? Path.packages;
const recipe = RECIPES[env.BUILDER_RECIPE ?? ""];
const terminated = terminationSignal();

const MAX_LOG_LENGTH = 256 * KIB;
const DEFAULT_COMMANDS = ["", "build", "/build", "/usr/local/bin/build"];

interface BuildTask {
  source: string;
  artifact: string;
  signal: AbortSignal;
  writeLog: (line: string) => void;
}

/** The builds by source path. An entry stays until the clean request for that source. */
const builds = new Map<string, { artifact: string; stop: AbortController; ended: Promise<unknown> }>();

function pathOf(name: unknown): string {
  if (typeof name === "string" && /^\w[\w.-]*$/.test(name)) return join(root, name);
  throw new HttpError(400, "Give a plain file name.");
}

async function run(command: string, { source, artifact, signal, writeLog }: BuildTask): Promise<void> {
  const cwd = (await stat(source)).isDirectory() ? source : root;
  const [program = "", ...args] = command.split(/\s+/);
  const script = resolve(cwd, program);
  const isInSource = program.includes("/") && script.startsWith(`${source}/`) && existsSync(script);
  const { child, ended } = startCommand([...(isInSource ? await commandFor(script) : [program]), ...args], {
    cwd,
    env: { ...env, ...npmLogin(env), SRC_PKG: source, DEPLOY_PKG: artifact, TMPDIR: tempDirOf(source) },
    signal,
  });
  child.stdin.end();
  for (const output of [child.stdout, child.stderr]) eachLine(output, writeLog);
  await ended;
}

/** Returns a build's TMPDIR, which is next to the source and is deleted with it. */
function tempDirOf(source: string): string {
  return `${source}.tmp`;
}

async function build(command: string, task: BuildTask): Promise<void> {
  const { source, artifact } = task;
  await mkdir(tempDirOf(source), { recursive: true });
  if (!DEFAULT_COMMANDS.includes(command)) return run(command, task);
  if (recipe && existsSync(join(source, recipe.manifest)))
    for (const each of recipe.commands(await readFile(join(source, recipe.manifest), "utf8")))
      await run(each, task);
  if (!existsSync(artifact)) await cp(source, artifact, { recursive: true, verbatimSymlinks: true });
}

const handler = routes({
  "GET /healthz": sendOk,
  [`GET ${KEYS_PATH}`]: (_, response) =>
    sendJson(response, 200, {
      keys: keys?.map(keyIdOf) ?? [],
      acceptsUnsigned: !keys,
    } satisfies KeyReport),
  [`DELETE ${CLEAN_PATH}`]: async (request, response) => {
    await verifiedBody(request, keys);
    const source = pathOf(new URLSearchParams(splitTarget(request.url).query).get("name"));
    const { artifact = source, stop, ended } = builds.get(source) ?? {};
    stop?.abort();
    await ended;
    for (const path of [source, tempDirOf(source), artifact])
      await rm(path, { recursive: true, force: true });
    if (builds.delete(source)) response.setHeader(STOPPED_HEADER, "true");
    await sendOk(request, response);
  },
  [`POST ${BUILD_PATH}`]: async (request, response) => {
    const { srcPkgFilename, command } = await verifiedJson(request, keys);
    const [source, name] = [pathOf(srcPkgFilename), String(srcPkgFilename)];
    const result: BuildResponse = {
      artifactFilename: `${name}-${randomBytes(3).toString("hex")}`,
      buildLogs: "",
    };
    const artifact = pathOf(result.artifactFilename);
    const writeLog = (line: string) => {
      console.log(logPrefix(name) + line);
      result.buildLogs += `${line}\n`;
      if (result.buildLogs.length > 2 * MAX_LOG_LENGTH)
        result.buildLogs = result.buildLogs.slice(-MAX_LOG_LENGTH);
    };
    const stop = linkedAbortController(clientAbortSignal(response));
    const task = { source, artifact, signal: stop.signal, writeLog };
    const ended = build(typeof command === "string" ? command.trim() : "", task).then(
      () => 200,
      async (error: unknown) => {
        writeLog(messageOf(error));
        const advice = await adviceOnEncoding(source).catch(() => undefined);
        if (advice) writeLog(advice);
        return 500;
      },
    );
    builds.set(source, { artifact, stop, ended });
    sendJson(response, await ended, result);
  },
});

await listen(
  { host: env.RUNTIME_HOST, port: Number(env.BUILDER_PORT ?? Port.builder) },
  handler,
  stdoutLogger,
);
await whenAborted(terminated);
for (const { stop } of builds.values()) stop.abort();
process.exit(0);
