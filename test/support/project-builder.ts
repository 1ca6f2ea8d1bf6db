/** Starts a built-in runtime's builder with no cluster, and builds projects with it. */

import { randomUUID } from "node:crypto";
import { join } from "node:path";
import type { BuildResponse } from "../../src/api/protocol.ts";
import type { Scratch } from "./commands.ts";
import { startBuilder, writeCode, type Code, type Runtime } from "./runtime-servers.ts";

export async function startProjectBuilder(files: Scratch, runtime: Runtime, env = {}) {
  const packages = randomUUID();
  const server = await startBuilder(runtime, join(files.dir, packages), {
    CLADDING_RUNTIME: runtime,
    HOME: join(files.dir, "home"),
    ...env,
  });
  /** Returns whether the build succeeded, its log, and the folder of its result. */
  return async (code: Code, request = {}) => {
    const srcPkgFilename = `source-${randomUUID()}`;
    writeCode(files, join(packages, srcPkgFilename), code);
    const response = await server.post("/", { srcPkgFilename, ...request });
    const { artifactFilename, buildLogs: log } = (await response.json()) as BuildResponse;
    const isReused = log.includes("The dependencies are unchanged. Reusing");
    return { ok: response.ok, log, isReused, dir: join(files.dir, packages, artifactFilename) };
  };
}
