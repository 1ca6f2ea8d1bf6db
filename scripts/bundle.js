/** Bundles the CLI, the components, the console and the runtimes into dist/, with esbuild. */

import { mkdir, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { basename, resolve } from "node:path";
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

/**
 * An `import` of one of Node's modules runs all of its getters, and those of node:http load the whole of `fetch`. That
 * takes 8 MiB and delays the start. With this plugin, only the exports that are used are read.
 *
 * @type {import("esbuild").Plugin}
 */
const LAZY_BUILT_INS = {
  name: "lazy-built-ins",
  setup(build) {
    build.onResolve({ filter: /^(node:)?(https?|util|process|fs|crypto)$/ }, ({ path, kind }) =>
      kind === "require-call" ? undefined : { path: path.replace("node:", ""), namespace: "built-in" },
    );
    build.onLoad({ filter: /./, namespace: "built-in" }, ({ path }) => ({
      contents: `module.exports = require("node:${path}");`,
    }));
  },
};

/** @type {import("esbuild").BuildOptions & { write: false, metafile: true }} */
const COMMON = {
  plugins: [LAZY_BUILT_INS],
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
 * The options for the CLI and the components. They are minified, because V8 keeps a program's text in memory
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
  // These are in the file of notices. One character outside of Latin-1 doubles the memory that a text takes.
  legalComments: "none",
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

/**
 * The options for the runtimes. V8 keeps a program's text in memory, and Node.js prints the whole line of a fatal error.
 *
 * @type {typeof COMMON}
 */
const RUNTIME = { ...COMMON, minifyWhitespace: true, lineLimit: 200 };

/**
 * Half of Express's text is the tables of East Asian character sets. Each gets a file of its own, which is read only
 * for a request that needs it.
 *
 * @type {import("esbuild").Plugin}
 */
const LAZY_CHARACTER_SETS = {
  name: "lazy-character-sets",
  setup(build) {
    build.onResolve({ filter: /^\.\/tables\/.*\.json$/ }, ({ path, importer }) =>
      importer.includes("/iconv-lite/")
        ? { path: `./node-runtime-${basename(path, ".json")}.cjs`, external: true }
        : undefined,
    );
  },
};

/**
 * esbuild exports nothing from an entry point that is JSON.
 *
 * @type {import("esbuild").Plugin}
 */
const JSON_AS_COMMONJS = {
  name: "json-as-commonjs",
  setup(build) {
    build.onLoad({ filter: /\.json$/ }, async ({ path }) => ({
      contents: `module.exports = ${await readFile(path, "utf8")}`,
    }));
  },
};

/** The file that npm installs as `clad`. */
const LAUNCHER = `#!/usr/bin/env node
${COMMON.banner?.js}
require("./cli.cjs");
`;

/** Replaces `import.meta.url` in CommonJS output. */
const OWN_URL = {
  define: { "import.meta.url": "ownUrl" },
  line: 'const ownUrl = require("node:url").pathToFileURL(__filename).href;',
};

/**
 * Builds a program as CommonJS, which takes less memory and time to load than ES modules. esbuild can split only ES
 * modules, so each chunk is converted afterwards.
 *
 * @param {Record<string, string>} entryPoints
 */
async function buildCommonJs(entryPoints, { external = /** @type {string[]} */ ([]), lineLimit = 0 } = {}) {
  const { outputFiles, metafile } = await build({ ...LEAN, entryPoints, external });
  const converted = outputFiles.map(async ({ path, text }) => {
    const { code } = await transform(text, {
      format: "cjs",
      platform: "node",
      supported: { "dynamic-import": false },
      minifyWhitespace: true,
      lineLimit,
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
    buildCommonJs({ cli: "src/bin/clad.ts" }, { external: INSTALLED, lineLimit: 200 }),
    // Each component is built separately, because chunks that two components shared would cost memory in
    // both.
    ...COMPONENTS.map((name) => buildCommonJs({ [name]: `src/bin/${name}.ts` })),
    buildCommonJs({ fetcher: "src/bin/fetcher.ts" }),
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
    build({
      ...RUNTIME,
      entryPoints: {
        "binary-runtime": "runtimes/binary/server.ts",
        "invoke-command": "runtimes/binary/invoke-command.ts",
        supervisor: "runtimes/supervisor/server.ts",
        builder: "runtimes/builder/server.ts",
      },
    }),
    // A worker loads only the chunks that its kind of handler needs.
    build({
      ...RUNTIME,
      entryPoints: { "node-runtime": "runtimes/node/server.ts" },
      splitting: true,
      chunkNames: "node-runtime-[hash]",
      plugins: [LAZY_BUILT_INS, LAZY_CHARACTER_SETS],
    }),
    build({
      ...LEAN,
      entryPoints: ["node_modules/iconv-lite/encodings/tables/*.json", "runtimes/node/sample.cjs"],
      entryNames: "node-runtime-[name]",
      format: "cjs",
      splitting: false,
      plugins: [JSON_AS_COMMONJS],
    }),
  ]);
  const files = results.flatMap(({ outputFiles }) =>
    outputFiles.map(({ path, contents }) => ({ path, contents })),
  );

  await mkdir("dist", { recursive: true });
  const inputs = results.flatMap(({ metafile }) => Object.keys(metafile.inputs));
  const notices = { path: "dist/THIRD-PARTY-NOTICES.txt", contents: Buffer.from(noticesFor(inputs)) };
  files.push({ path: resolve("dist/clad.js"), contents: Buffer.from(LAUNCHER) });
  for (const { path, contents } of [...files, notices]) {
    if ((await readFile(path).catch(() => undefined))?.equals(contents)) continue;
    await writeFile(`${path}.new`, contents, { mode: path.endsWith("clad.js") ? 0o755 : 0o644 });
    await rename(`${path}.new`, path);
  }
  for (const name of (await readdir("dist")).filter((each) => each.endsWith("js"))) {
    if (!files.some(({ path }) => path === resolve("dist", name))) await rm(resolve("dist", name));
  }
}
