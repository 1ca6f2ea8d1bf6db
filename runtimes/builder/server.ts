/** A builder that speaks the protocol of Fission's. `build` runs npm, or pip if it is given a Python as its argument. */
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { cp, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { Path, Port } from "../../src/api/names.ts";
import { BUILD_PATH, CLEAN_PATH, type BuildResponse } from "../../src/api/protocol.ts";
import { decodeKey } from "../../src/auth/keys.ts";
import { verifiedBody, verifiedJson } from "../../src/auth/verify.ts";
import { messageOf } from "../../src/base/errors.ts";
import {
  answerOk,
  callerSignal,
  HttpError,
  listen,
  routes,
  sendJson,
  splitTarget,
} from "../../src/base/http-server.ts";
import { stdoutLogger } from "../../src/base/log.ts";
import { onAbort, terminationSignal, whenAborted } from "../../src/base/time.ts";

const { FISSION_BUILDER_KEY: key, ...env } = process.env;
const keys = key ? [decodeKey(Buffer.from(key))] : undefined;
const root = env.PACKAGES_DIR ?? Path.packages;

const [, , python] = process.argv;

const LONGEST_LOG = 256 * 1024;

/** The file that calls for it, and the command that installs a source's dependencies beside it. */
const [manifest, ...install] = python
  ? ["requirements.txt", python, "-m", "pip", "install", "--requirement", "requirements.txt", "--target", "."]
  : ["package.json", "npm", "install", "--omit=dev", "--no-audit", "--no-fund"];

function pathOf(name: unknown): string {
  if (typeof name === "string" && /^\w[\w.-]*$/.test(name)) return join(root, name);
  throw new HttpError(400, "Give a plain file name.");
}

/** Rejects unless the command succeeds. It and all that it has started end with `signal`. */
function run(
  [program = "", ...args]: string[],
  options: { cwd: string; env: NodeJS.ProcessEnv; signal: AbortSignal; say: (text: string) => void },
) {
  return new Promise<void>((resolve, reject) => {
    const child = spawn(program, args, {
      cwd: options.cwd,
      env: options.env,
      stdio: ["ignore", "pipe", "pipe"],
      detached: true,
    });
    const killGroup = () => {
      try {
        if (child.pid) process.kill(-child.pid, "SIGKILL");
      } catch {
        /* All of it has ended already. */
      }
    };
    const detach = onAbort(options.signal, killGroup);
    // What the command has left running would hold its output open.
    child.once("exit", () => {
      killGroup();
      setTimeout(() => [child.stdout, child.stderr].forEach((output) => output.destroy()), 1000);
    });
    for (const output of [child.stdout, child.stderr]) output.setEncoding("utf8").on("data", options.say);
    child.once("error", reject).once("close", (code) => {
      detach();
      if (code === 0) resolve();
      else reject(new Error(`${program} ended with status ${code}`));
    });
  });
}

const handler = routes({
  "GET /healthz": answerOk,
  [`DELETE ${CLEAN_PATH}`]: async (request, response) => {
    await verifiedBody(request, keys);
    await rm(pathOf(new URLSearchParams(splitTarget(request.url).query).get("name")), {
      recursive: true,
      force: true,
    });
    await answerOk(request, response);
  },
  [`POST ${BUILD_PATH}`]: async (request, response) => {
    const { srcPkgFilename, command } = await verifiedJson(request, keys);
    const source = pathOf(srcPkgFilename);
    const result: BuildResponse = {
      artifactFilename: `${String(srcPkgFilename)}-${randomBytes(3).toString("hex")}`,
      buildLogs: "",
    };
    const artifact = pathOf(result.artifactFilename);
    const say = (text: string) => {
      process.stdout.write(text);
      result.buildLogs = (result.buildLogs + text).slice(-LONGEST_LOG);
    };
    const words = typeof command === "string" ? command.split(/\s+/).filter(Boolean) : [];
    try {
      const cwd = (await stat(source)).isDirectory() ? source : root;
      const options = {
        cwd,
        env: { ...env, SRC_PKG: source, DEPLOY_PKG: artifact },
        signal: callerSignal(response),
        say,
      };
      if (["", "build", "/build"].includes(words.join(" "))) {
        if (existsSync(join(source, manifest))) await run(install, options);
        await cp(source, artifact, { recursive: true, verbatimSymlinks: true });
      } else {
        await run(words, options);
      }
      sendJson(response, 200, result);
    } catch (error) {
      say(`${messageOf(error)}\n`);
      sendJson(response, 500, result);
    }
  },
});

await listen(
  { host: env.RUNTIME_HOST, port: Number(env.BUILDER_PORT ?? Port.builder) },
  handler,
  stdoutLogger,
);
await whenAborted(terminationSignal());
process.exit(0);
