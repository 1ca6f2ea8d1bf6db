/** Starts the built-in Node.js runtime with no cluster, on each supported version of Node.js. */

import { build } from "esbuild";
import { request, type IncomingMessage, type RequestOptions } from "node:http";
import { once } from "node:events";
import { buffer } from "node:stream/consumers";
import { expect } from "vitest";
import { ROOT, type Scratch } from "./commands.ts";
import { startRuntime, type Code } from "./runtime-servers.ts";
import { shippedNode } from "./tools.ts";

export const BUILT_IN_NODE = { CLADDING_RUNTIME: "node" };

export const NODE_VERSIONS = [
  ["this machine's Node.js", () => Promise.resolve(process.execPath)],
  ["the images' Node.js", shippedNode],
] as const;

/** Starts the runtime and loads `code`, which must succeed. */
export async function serveNode(files: Scratch, node: string, code: Code, functionName = "") {
  const server = await startRuntime(files, "node", BUILT_IN_NODE, undefined, node);
  expect(await (await server.specialize("deployarchive", code, { functionName })).text()).toBe("");
  return server;
}

/** Bundles a TypeScript module with the project's packages, as one file with an inline source map. */
export async function bundled(contents: string): Promise<string> {
  const { outputFiles } = await build({
    stdin: { contents, loader: "ts", sourcefile: "src/app.ts", resolveDir: ROOT },
    absWorkingDir: ROOT,
    banner: { js: 'const require = process.getBuiltinModule("node:module").createRequire(import.meta.url);' },
    bundle: true,
    platform: "node",
    format: "esm",
    sourcemap: "inline",
    write: false,
  });
  return outputFiles[0]!.text;
}

/** Begins a request. Unlike `fetch`, this sends any header and leaves the response's bytes as they are. */
export function begin(host: string, path: string, options: RequestOptions = {}) {
  const sent = request(`http://${host}`, { path, agent: false, ...options }).on("error", () => undefined);
  const response = once(sent, "response").then(([each]) => each as IncomingMessage);
  response.catch(() => undefined);
  return { sent, response };
}

export async function send(host: string, path: string, options: RequestOptions = {}, body?: Buffer | string) {
  const { sent, response } = begin(host, path, options);
  sent.end(body);
  const received = await response;
  const bytes = await buffer(received);
  return { status: received.statusCode, headers: received.headers, bytes, text: bytes.toString() };
}

export const withId = (id: string) => ({ headers: { "x-fission-request-id": id } });
