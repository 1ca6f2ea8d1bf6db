/** The fake Fission's builder server. */

/** @import { HandlerResponse, Handler } from "./types.js" */
import { execFile } from "node:child_process";
import { rmSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { argv, env } from "node:process";
import { keysFromEnv } from "./auth.mjs";
import { jsonOf, OK, serve, verified } from "./http.mjs";
import { exitOnSigterm, randomName } from "./process.mjs";

const shared = argv.at(-1) ?? "";

/** @param {{ srcPkgFilename: string, command?: string }} request @returns {Promise<HandlerResponse>} */
async function build({ srcPkgFilename, command }) {
  const artifactFilename = `${srcPkgFilename}-${randomName(6)}`;
  if (/[;|&`$()<>\n\r]/.test(command ?? ""))
    return { status: 400, body: { artifactFilename, buildLogs: "The command holds a shell character" } };
  const [program = "", ...args] = (command || "/build").trim().split(/\s+/);
  const paths = { SRC_PKG: join(shared, srcPkgFilename), DEPLOY_PKG: join(shared, artifactFilename) };
  const cwd = statSync(paths.SRC_PKG).isDirectory() ? paths.SRC_PKG : shared;
  return new Promise((resolve) =>
    execFile(program, args, { cwd, env: { ...env, ...paths } }, (error, stdout, stderr) =>
      resolve({
        status: error ? 500 : 200,
        body: { artifactFilename, buildLogs: stdout + (error ?? stderr) },
      }),
    ),
  );
}

/** @type {Handler} */
function handle(request, { pathname, searchParams }) {
  if (pathname === "/healthz") return OK;
  if (pathname !== "/clean") return request.method === "POST" ? build(jsonOf(request)) : { status: 405 };
  const name = basename(searchParams.get("name") ?? "");
  if (name) rmSync(join(shared, name), { recursive: true, force: true });
  return OK;
}

// The builder never gets the master key, so without a namespace key it accepts unsigned requests.
const keys = keysFromEnv("FISSION_BUILDER_KEY");
exitOnSigterm();
serve(
  8001,
  verified(() => keys, ["/healthz"], handle),
);
