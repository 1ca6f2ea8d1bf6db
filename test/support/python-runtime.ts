/** Runs code on the built-in Python runtime with no cluster, with packages that pip has really installed. */

import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, readdir, rename, rm, symlink } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, expect } from "vitest";
import { RUNTIME_VARIABLE } from "../../src/api/runtimes.ts";
import { hashObject } from "../../src/base/data.ts";
import { cacheDir } from "../../src/local/paths.ts";
import { scratch, succeed } from "./commands.ts";
import { request } from "./load.ts";
import { python, startRuntime, type Code } from "./runtime-servers.ts";

export const files = scratch();
afterAll(() => files.remove());

export const hasPython = await python.system().then(Boolean, () => false);

/** These versions all run on Python 3.9. */
export const FRAMEWORKS = ["fastapi==0.128.0", "django==4.2.27"];

/** Returns a folder with the packages, as a build installs them. The folder is kept for later runs. */
export async function pipInstall(requirements: string[]): Promise<string> {
  const folder = join(cacheDir(), `python-packages-${hashObject([await python.system(), requirements])}`);
  if (existsSync(folder)) return folder;
  const pip = [await python.interpreter(), "-m", "pip", "install", "--quiet"];
  const staged = await mkdtemp(`${folder}-`);
  try {
    await succeed([...pip, "--target", staged, ...requirements]);
    // The rename fails if another test file has installed the same packages first.
    await rename(staged, folder).catch(() => undefined);
    return folder;
  } finally {
    await rm(staged, { recursive: true, force: true });
  }
}

export interface LoadOptions {
  entryPoint?: string;
  /** The requirements to install into the archive. */
  packages?: string[];
  /** Loads the code as one of several functions in the pod. */
  uid?: string;
}

interface CallOptions {
  method?: string;
  headers?: Record<string, string>;
  body?: string;
}

export async function startPython(env = {}) {
  const userfunc = randomUUID();
  const server = await startRuntime(files, "python", { [RUNTIME_VARIABLE]: "python", ...env }, userfunc);

  /** Returns the runtime's response, which is empty if the code has loaded. */
  async function load(code: Code, { entryPoint, packages, uid }: LoadOptions = {}): Promise<string> {
    const name = uid ? `${uid}-${randomUUID()}` : randomUUID();
    if (packages) await linkEntries(await pipInstall(packages), join(files.dir, userfunc, name));
    const order = { functionName: entryPoint, FunctionMetadata: { uid } };
    return (await server.specialize(name, code, order)).text();
  }

  /** Sends a request with an id, as the router does. */
  const send = (path: string, options: CallOptions = {}) =>
    request(`http://${server.host}`, path, {
      ...options,
      headers: { "x-fission-request-id": "id", ...options.headers },
    });
  const text = async (path: string, options?: CallOptions) => (await send(path, options)).text;
  return { ...server, load, send, text };
}

async function linkEntries(source: string, target: string): Promise<void> {
  await mkdir(target, { recursive: true });
  for (const entry of await readdir(source)) await symlink(join(source, entry), join(target, entry));
}

/** Starts a runtime, and loads code that is expected to load. */
export async function serving(code: Code, options: LoadOptions & { env?: object } = {}) {
  const server = await startPython(options.env);
  expect(await server.load(code, options), server.output()).toBe("");
  return server;
}

/** Returns a file for Python code to wait for, as a string literal, and a function that creates the file. */
export function gate() {
  const name = randomUUID();
  return { path: JSON.stringify(join(files.dir, name)), open: () => files.file(name, "") };
}

/** Returns a FastAPI project. */
export const fastApi = (code: string, settings = "") => ({
  "main.py": `import asyncio, contextlib, logging, os, sqlite3, sys, threading, time
from fastapi import BackgroundTasks, FastAPI, Request, WebSocket
from fastapi.responses import StreamingResponse
${settings}
app = FastAPI(lifespan=globals().get("lifespan"))
${code}`,
});
