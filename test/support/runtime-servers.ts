/** Starts a runtime's server or a builder with no cluster, and calls it as a fetcher or the build manager does. */
import { randomUUID } from "node:crypto";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";
import { Python, REQUIREMENTS } from "../../src/local/node/python.ts";
import { cacheDir } from "../../src/local/paths.ts";
import { ROOT, type Scratch } from "./commands.ts";
import { serveProgram, type RunningServer } from "./program.ts";

export type Runtime = "binary" | "node" | "python";
export type Code = string | Buffer | Record<string, string | Buffer>;

export const python = new Python(
  cacheDir(),
  { step: console.error, bytes: () => undefined },
  new AbortController().signal,
  join(ROOT, REQUIREMENTS),
);

/** Writes one file or a folder, and returns its path. */
export function writeCode(files: Scratch, name: string, code: Code, mode?: number): string {
  const entries = typeof code === "string" || Buffer.isBuffer(code) ? { "": code } : code;
  for (const [entry, content] of Object.entries(entries)) files.file(join(name, entry), content, mode);
  return join(files.dir, name);
}

/** Returns a client for a server, and stops the server when the test ends. */
export function clientOf(server: RunningServer) {
  onTestFinished(server.stop);
  const call = (path: string, options?: RequestInit) => fetch(`http://${server.host}${path}`, options);
  const post = (path: string, body: object) =>
    call(path, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify(body),
    });
  return { ...server, call, post };
}

/** Starts a runtime. `dir` is the folder of `files` that acts as /userfunc. */
export async function startRuntime(
  files: Scratch,
  runtime: Runtime,
  env = {},
  dir: string = randomUUID(),
  node = process.execPath,
) {
  const command =
    runtime === "python"
      ? [await python.interpreter(), "-u", join(ROOT, "runtimes/python/server.py")]
      : [node, join(ROOT, `dist/${runtime}-runtime.js`)];
  const server = clientOf(
    await serveProgram((port) => ({
      command,
      env: {
        RUNTIME_HOST: "127.0.0.1",
        RUNTIME_PORT: String(port),
        USERFUNC_DIR: join(files.dir, dir),
        TMPDIR: files.dir,
        ...env,
      },
    })),
  );
  const specialize = (name: string, code: Code, order: object) => {
    writeCode(files, join(dir, name), code);
    return server.post("/v2/specialize", { filepath: `/userfunc/${name}`, ...order });
  };
  return { ...server, specialize };
}

export async function startBuilder(recipe: Runtime, packages: string, env = {}) {
  const tools = recipe === "python" ? `${dirname(await python.interpreter())}:` : "";
  return clientOf(
    await serveProgram((port) => ({
      command: [process.execPath, join(ROOT, "dist/builder.js")],
      env: {
        RUNTIME_HOST: "127.0.0.1",
        BUILDER_PORT: String(port),
        BUILDER_RECIPE: recipe,
        PACKAGES_DIR: packages,
        PATH: tools + process.env.PATH!,
        ...env,
      },
    })),
  );
}
