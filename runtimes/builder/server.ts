/**
 * The builder, which implements Fission's builder protocol. The name of a built-in runtime selects its default
 * build. Without one, `BUILDER_RECIPE` selects a default build like that of Fission's builders.
 */

import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { cp, mkdir, readFile, rm, symlink } from "node:fs/promises";
import { basename, join } from "node:path";
import { logPrefix, STOPPED_HEADER } from "../../src/api/builder-protocol.ts";
import { KEYS_PATH, type KeyReport } from "../../src/api/key-rotation.ts";
import { Path, Port } from "../../src/api/names.ts";
import { BUILD_PATH, CLEAN_PATH, type BuildResponse } from "../../src/api/protocol.ts";
import { RUNTIME_VARIABLE } from "../../src/api/runtimes.ts";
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
import { npmLogin, RECIPES } from "./default-commands.ts";
import { DependencyCache } from "./dependency-cache.ts";
import { buildNodeProject } from "./node-project.ts";
import { buildPythonProject } from "./python-project.ts";
import { run, type BuildTask } from "./task.ts";

const { FISSION_BUILDER_KEY: key, ...env } = process.env;
const keys: Keys | undefined = key ? [decodeKey(Buffer.from(key))] : undefined;
const root = env.PACKAGES_DIR ?? Path.packages;
const runtime = env[RUNTIME_VARIABLE];
const recipe = RECIPES[runtime ?? env.BUILDER_RECIPE ?? ""];
const buildProject = { node: buildNodeProject, python: buildPythonProject }[runtime ?? ""];
const terminated = terminationSignal();

// No request can name this folder, because it starts with a dot. A restarted container finds it full.
const cacheDir = join(root, ".dependencies");
await rm(cacheDir, { recursive: true, force: true });
const cache = new DependencyCache(cacheDir);

const MAX_LOG_LENGTH = 256 * KIB;
const DEFAULT_COMMANDS = ["", "build", "/build", "/usr/local/bin/build"];

/** The builds by source path. An entry stays until the clean request for that source. */
const builds = new Map<string, { artifact: string; stop: AbortController; ended: Promise<unknown> }>();

function pathOf(name: unknown): string {
  if (typeof name === "string" && /^\w[\w.-]*$/.test(name)) return join(root, name);
  throw new HttpError(400, "Give a plain file name.");
}

/** Returns a build's TMPDIR, which is next to the source and is deleted with it. */
function tempDirOf(source: string): string {
  return `${source}.tmp`;
}

async function build(command: string, task: BuildTask): Promise<void> {
  const { source, artifact, tempDir } = task;
  await mkdir(tempDir, { recursive: true });
  if (!DEFAULT_COMMANDS.includes(command)) return run(command.split(/\s+/), task);
  if (buildProject) await buildProject(task, cache);
  else if (recipe && existsSync(join(source, recipe.manifest)))
    for (const each of recipe.commands(await readFile(join(source, recipe.manifest), "utf8")))
      await run(each.split(" "), task);
  if (existsSync(artifact)) return;
  // Cladding's fetcher follows the link, which saves a copy of every dependency.
  if (buildProject) await symlink(basename(source), artifact);
  else await cp(source, artifact, { recursive: true, verbatimSymlinks: true });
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
    const { srcPkgFilename, command, fresh } = await verifiedJson(request, keys);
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
    const tempDir = tempDirOf(source);
    const task: BuildTask = {
      source,
      artifact,
      tempDir,
      env: { ...env, ...npmLogin(env), SRC_PKG: source, DEPLOY_PKG: artifact, TMPDIR: tempDir },
      isFresh: fresh === true,
      signal: stop.signal,
      writeLog,
    };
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
