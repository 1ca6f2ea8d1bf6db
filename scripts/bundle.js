/** Bundles the CLI, the components, the console and the runtimes into dist/, with esbuild. */

import { mkdir, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { resolve } from "node:path";
import { build, transform } from "esbuild";
import { noticesFor } from "./notices.js";

const COMPONENTS = [
  "buildermgr",
  "executor",
  "propagator",
  "router",
  "statestore",
  "storagesvc",
  "tenantcontroller",
  "triggers",
];

/** The dependencies that come with a binary, and so cannot be bundled. */
const INSTALLED = ["esbuild", "@astral-sh/ruff-wasm-nodejs", "libsql"];

/** @type {import("esbuild").BuildOptions & { write: false, metafile: true }} */
const COMMON = {
  bundle: true,
  platform: "node",
  target: "node20",
  format: "esm",
  outdir: "dist",
  write: false,
  metafile: true,
  // The Kafka client needs this. The variant embeds its WebAssembly, and the default one reads it from a file.
  alias: { "@platformatic/wasm-utils": "@platformatic/wasm-utils/bundled" },
  // CommonJS dependencies call require() for Node's own modules.
  banner: { js: 'const require = process.getBuiltinModule("node:module").createRequire(import.meta.url);' },
};

/**
 * The options for programs that run in pods. They are minified, because V8 keeps a program's text in memory
 * while it runs. Identifiers are kept, for stack traces.
 *
 * @type {typeof COMMON}
 */
const LEAN = {
  ...COMMON,
  splitting: true,
  outExtension: { ".js": ".cjs" },
  banner: {},
  minifyWhitespace: true,
  minifySyntax: true,
  plugins: [
    {
      // prom-client loads these modules for summaries, pushing, worker processes and exemplars. Cladding uses
      // none of them.
      name: "lean-prom-client",
      setup(build) {
        const filter = /^(\.\/lib\/(summary|pushgateway|cluster)|@opentelemetry\/api)$/;
        build.onResolve({ filter }, ({ path, importer }) =>
          importer.includes("/prom-client/") ? { path, namespace: "unused" } : undefined,
        );
        build.onLoad({ filter: /./, namespace: "unused" }, () => ({ contents: "" }));
      },
    },
  ],
};

/** Replaces `import.meta.url` in CommonJS output. */
const OWN_URL = {
  define: { "import.meta.url": "ownUrl" },
  line: 'const ownUrl = require("node:url").pathToFileURL(__filename).href;',
};

/**
 * Builds a pod's program as CommonJS, so that its process does not load Node's ES module loader. esbuild can
 * split only ES modules, so each chunk is converted afterwards.
 *
 * @param {Record<string, string>} entryPoints
 */
async function buildForPod(entryPoints) {
  const { outputFiles, metafile } = await build({ ...LEAN, entryPoints });
  const converted = outputFiles.map(async ({ path, text }) => {
    const { code } = await transform(text, {
      format: "cjs",
      platform: "node",
      supported: { "dynamic-import": false },
      minifyWhitespace: true,
      define: OWN_URL.define,
      banner: `"use strict";${OWN_URL.line}`,
    });
    return { path, contents: Buffer.from(code) };
  });
  return { metafile, outputFiles: await Promise.all(converted) };
}

/**
 * Writes dist/. A cluster may be running from it, so each file is replaced atomically, and only if it has
 * changed.
 */
export async function bundle() {
  const results = await Promise.all([
    // Splitting lets a dynamic import load its code only when it is needed.
    build({ ...COMMON, entryPoints: { clad: "src/bin/clad.ts" }, splitting: true, external: INSTALLED }),
    // Each component is built separately, because chunks that two components shared would cost memory in
    // both.
    ...COMPONENTS.map((name) => buildForPod({ [name]: `src/bin/${name}.ts` })),
    buildForPod({ fetcher: "src/bin/fetcher.ts" }),
    build({
      ...LEAN,
      entryPoints: { "pod-main": "src/bin/pod.ts" },
      format: "cjs",
      splitting: false,
      define: OWN_URL.define,
      banner: { js: OWN_URL.line },
    }),
    build({
      ...COMMON,
      entryPoints: { "queue-thread": "src/triggers/mq/worker/main.ts" },
      splitting: true,
    }),
    build({
      ...COMMON,
      entryPoints: { "sqlite-thread": "src/statestore/database/sqlite-worker.ts" },
      external: INSTALLED,
    }),
    build({
      entryPoints: { "console-page": "src/console/page/main.tsx" },
      bundle: true,
      minify: true,
      format: "esm",
      loader: { ".css": "text" },
      outdir: "dist",
      write: false,
      metafile: true,
    }),
    // Each of these is one file, which goes into its own image.
    build({
      ...COMMON,
      entryPoints: {
        "binary-runtime": "runtimes/binary/server.ts",
        "invoke-command": "runtimes/binary/invoke-command.ts",
        "node-runtime": "runtimes/node/server.ts",
        builder: "runtimes/builder/server.ts",
      },
      // V8 keeps a program's text in memory. Node.js prints the whole line of a fatal error.
      minifyWhitespace: true,
      lineLimit: 200,
    }),
  ]);
  const files = results.flatMap(({ outputFiles }) =>
    outputFiles.map(({ path, contents }) => ({ path, contents })),
  );

  await mkdir("dist", { recursive: true });
  const inputs = results.flatMap(({ metafile }) => Object.keys(metafile.inputs));
  const notices = { path: "dist/THIRD-PARTY-NOTICES.txt", contents: Buffer.from(noticesFor(inputs)) };
  for (const { path, contents } of [...files, notices]) {
    if ((await readFile(path).catch(() => undefined))?.equals(contents)) continue;
    await writeFile(`${path}.new`, contents, { mode: path.endsWith("clad.js") ? 0o755 : 0o644 });
    await rename(`${path}.new`, path);
  }
  for (const name of (await readdir("dist")).filter((each) => each.endsWith("js"))) {
    if (!files.some(({ path }) => path === resolve("dist", name))) await rm(resolve("dist", name));
  }
}
