import { join } from "node:path";
import { setImmediate, setTimeout } from "node:timers/promises";
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { ROOT, succeed } from "../../../test/support/commands.ts";
import { installed, project, utf16, type ProjectFiles } from "../../../test/support/projects.ts";
import { LITERAL_LIMIT } from "../../api/names.ts";
import { bundle, closeBundlers } from "./bundle.ts";

const entryOf = (files: ProjectFiles) => Object.keys(files)[0]!;
const bundleOf = (files: ProjectFiles, entry = entryOf(files)) => bundle(project(files).path(entry));

/** Bundles the first file, and calls its default export in a folder that has nothing else, as in a pod. */
async function resultOf(files: ProjectFiles): Promise<string> {
  const { code, errors } = await bundleOf(files);
  expect(errors).toEqual([]);
  const file = project({ "../pod/deployarchive": code }).path("../pod/deployarchive");
  const script = `import(${JSON.stringify(file)}).then(async (m) => process.stdout.write(String(await m.default())))`;
  return succeed([process.execPath, "--enable-source-maps", "-e", script]);
}

const CALLS_DEPENDENCY = { "app.ts": 'import dep from "dep"; export default () => dep;' };
const REAL_PACKAGES = { node_modules: `-> ${join(ROOT, "node_modules")}` };

test.each<[string, ProjectFiles, string]>([
  [
    "tsconfig paths, JSON, text and a top-level await",
    {
      "src/app.ts": `import { a } from "@/a.js"; import data from "../data.json" with { type: "json" };
        import page from "./page.html"; const b: string = await Promise.resolve("b");
        export default () => a + b + data.c + page;`,
      "src/a.ts": 'export const a = "a";',
      "src/page.html": "<p>",
      "data.json": '{ "c": "c" }',
      "tsconfig.json": '{ /* comment */ "compilerOptions": { "paths": { "@/*": ["./src/*"] } } }',
    },
    "abc<p>",
  ],
  [
    "a CommonJS dependency with require and __dirname, beside the user's own __dirname",
    {
      "app.mts": 'import dep from "dep"; const __dirname = "!"; export default () => dep + __dirname;',
      ...installed("dep", { "index.js": 'module.exports = require("path").basename(__dirname);' }),
    },
    "pod!",
  ],
  [
    "CommonJS that is not strict, and a dependency with import.meta.url",
    {
      "app.js": 'undeclared = require("dep").file; module.exports = () => undeclared;',
      ...installed("dep", { "index.js": 'export const file = import.meta.url.split("/").pop();' }),
    },
    "deployarchive",
  ],
  [
    "a require that createRequire made",
    {
      "app.mjs": `import { createRequire } from "module"; const require = createRequire(import.meta.url);
        export default () => require("./data.json").a;`,
      "data.json": '{ "a": "made" }',
    },
    "made",
  ],
  [
    "extensions in capitals",
    {
      "app.TS": 'import a from "./a.MTS"; export default (): string => a;',
      "a.MTS": 'export default "a" as string;',
    },
    "a",
  ],
  ["export =", { "app.cts": 'export = (): string => "assigned";' }, "assigned"],
  [
    "names that two files use",
    {
      "app.ts": `import * as other from "./other"; class Cart {} function pay() {}
        export default () => [Cart, other.Cart, pay, other.pay].map(({ name }) => name);`,
      "other.ts": "export class Cart {} export function pay() {}",
    },
    "Cart,Cart,pay,pay",
  ],
  [
    "optional dependencies that are not installed",
    {
      ...CALLS_DEPENDENCY,
      ...installed("dep", {
        "index.js": `exports.later = () => require("driver");
          try { require("absent"); } catch { module.exports = "without"; }`,
      }),
    },
    "without",
  ],
  [
    "an optional native addon",
    {
      ...CALLS_DEPENDENCY,
      ...installed("dep", { "index.js": 'try { require("fast"); } catch { module.exports = "slow"; }' }),
      ...installed("fast", { "index.js": 'module.exports = require("./never-built.node");' }),
    },
    "slow",
  ],
  [
    "a package of the workspace",
    {
      ...CALLS_DEPENDENCY,
      "node_modules/dep": "-> ../../libs/dep",
      "../libs/dep/package.json": '{ "name": "dep", "main": "main.ts" }',
      "../libs/dep/main.ts": 'export default "linked" as string;',
    },
    "linked",
  ],
  [
    "JSX",
    {
      "app.tsx": "export default () => <b>hi</b>;",
      "tsconfig.json": '{ "compilerOptions": { "jsx": "react-jsx", "jsxImportSource": "hono/jsx" } }',
      ...REAL_PACKAGES,
    },
    "<b>hi</b>",
  ],
])("a bundle runs with %s", async (_, files, result) => {
  expect(await resultOf(files)).toBe(result);
});

test("a stack trace has the source's file and line", async () => {
  const files = {
    "src/app.ts": 'export { fail as default } from "./lib/fail";',
    "src/lib/fail.ts": "type A = 1;\n\nexport function fail() {\n  return new Error().stack;\n}",
  };
  expect(await resultOf(files)).toMatch(/fail \(.*\/pod\/src\/lib\/fail\.ts:4:10\)/);
});

test("a small Hono app fits into its Package", async () => {
  const { code } = await bundleOf({
    "app.ts": 'import { Hono } from "hono"; export default new Hono();',
    ...REAL_PACKAGES,
  });
  expect(code).toContain("HTTPException");
  expect(code.length).toBeLessThan(LITERAL_LIMIT);
});

describe("errors", () => {
  test.each<[ProjectFiles, RegExp]>([
    [{ "app.ts": 'import "./lib";', "lib.ts": "\nconst a = ;" }, /\/lib\.ts:2:11: Unexpected ";"\.$/],
    [{ "app.ts": 'import "zod/v4";' }, /app\.ts:1:8: Cannot find "zod\/v4"\. Run "npm install zod" in /],
    [
      { "app.ts": 'import "zod";', "package.json": '{ "dependencies": { "zod": "4" } }' },
      /Run "npm install" in /,
    ],
    [{ "app.ts": 'import "./gone";' }, /app\.ts:1:8: Cannot find "\.\/gone"\. Check the path/],
    [{ "app.ts": 'import "@/gone";' }, /Check "paths" in tsconfig\.json/],
    [
      { "app.ts": 'import { b } from "./a"; b();', "a.ts": "export const a = 1;" },
      /app\.ts:1:10: No matching export/,
    ],
    [{ "app.ts": 'import "./logo.png";', "logo.png": "x" }, /app\.ts:1:8: .*--src/],
    [
      {
        ...CALLS_DEPENDENCY,
        ...installed("dep", { "index.js": 'require("gone");' }, { dependencies: { gone: "1" } }),
      },
      /dep\/index\.js:1:9: Cannot find "gone"/,
    ],
  ])("%j", async (files, message) => {
    expect(await bundleOf(files)).toMatchObject({ code: "", errors: [expect.stringMatching(message)] });
  });

  test.each<[string, ProjectFiles, object?]>([
    ["require", { "index.js": 'module.exports = require("./dep.node");', "dep.node": "\0" }],
    ["bindings", { "index.js": 'module.exports = () => require("bindings")("dep");' }],
    ["node-gyp-build", { "index.js": 'module.exports = require("node-gyp-build")(__dirname);' }],
    [
      "a computed path",
      { "index.js": 'require(__dirname + "/" + process.arch + ".node");', "x64.node": "\0" },
    ],
    [
      "a package for each platform",
      { "a.mjs": "export default 1;" },
      { main: "a.mjs", optionalDependencies: { "dep-linux-x64": "1" } },
    ],
  ])("a native addon that is loaded through %s is named", async (_, files, manifest) => {
    const { errors } = await bundleOf({
      ...CALLS_DEPENDENCY,
      ...installed("dep", files, manifest),
      ...installed("bindings", { "index.js": "" }),
      ...installed("node-gyp-build", { "index.js": "" }),
    });
    expect(errors).toEqual([expect.stringMatching(/app\.ts:1:17: The package "dep" has native code.*--src/)]);
  });
});

test.each([
  ["export default (name) => import(name);", /app\.ts:1:\d+: The path of this import is computed/],
  [
    'import fs from "fs";\nfs.readFileSync(new URL("a", import.meta.url));',
    /app\.ts:2:4: This line reads a file/,
  ],
])("code that needs files outside the bundle gets a warning: %s", async (code, warning) => {
  expect((await bundleOf({ "app.ts": code })).warnings).toEqual([expect.stringMatching(warning)]);
});

test("the next bundle has each change, also after a failure", async () => {
  const { path, write } = project({ "app.ts": 'import "./lib/a"; import "dep";', "lib/b.ts": "" });
  const next = () => bundle(path("app.ts"));
  expect((await next()).errors).toHaveLength(2);
  write({ "lib/a.ts": "console.log('one');" });
  expect((await next()).errors).toHaveLength(1);
  write(installed("dep", { "index.js": "" }));
  const first = await next();
  expect(first.code).toContain('"one"');
  expect(await next()).toBe(first);
  write({ "lib/a.ts": "console.log('two');" });
  expect((await next()).code).toContain('"two"');
});

test("a TypeScript file that takes the place of a JavaScript file is a change", async () => {
  const { path, write } = project({ "app.ts": 'import "./a";', "a.js": 'console.log("old");' });
  await setTimeout(20);
  expect((await bundle(path("app.ts"))).code).toContain('"old"');
  write({ "a.ts": 'console.log("new");' });
  expect((await bundle(path("app.ts"))).code).toContain('"new"');
});

test("a new file that a computed import matches is a change", async () => {
  const { path, write } = project({
    "app.ts": "export default (a) => import(`./data/${a}.json`);",
    "data/en.json": "1",
  });
  await setTimeout(20);
  expect((await bundle(path("app.ts"))).code).toContain("en.json");
  write({ "data/de.json": "2" });
  expect((await bundle(path("app.ts"))).code).toContain("de.json");
});

test("a credential file is bundled only if an import names it", async () => {
  const data = { "data/en.json": '"hello"', "data/key.json": '{ "private_key": "-----BEGIN" }' };
  const computed = "export default (name) => import(`./data/${name}.json`);";
  expect(await bundleOf({ "app.ts": computed, ...data })).toMatchObject({
    code: "",
    errors: [expect.stringMatching(/data\/key\.json looks like a credential/)],
  });
  expect((await bundleOf({ "app.ts": computed, ...data, "data/key.json": "{}" })).code).toContain("hello");
  const named = await bundleOf({ "app.ts": 'export { default } from "./data/key.json";', ...data });
  expect(named.code).toContain("BEGIN");
});

test("a bundler that stays open gives the same bundle as a new one, after any changes", async () => {
  onTestFinished(closeBundlers);
  const BODY = 'import a from "@/a"; import dep from "dep"; export default [a, dep];';
  const changesTo = (n: number): ProjectFiles[] => [
    { "app.ts": `${BODY} console.log(${n});` },
    { "app.ts": `module.exports = [require("@/a"), require("dep"), ${n}];` },
    { "app.ts": `${BODY} import "./gone";` },
    { "0/a.ts": `export default ${n};` },
    { "0/a.ts": "export default (" },
    { "tsconfig.json": `{ "compilerOptions": { "paths": { "@/*": ["./${n % 2}/*"] } } }` },
    { ...installed("dep", { "index.js": `exports.n = ${n};` }), "package-lock.json": `${n}` },
  ];
  const first = Object.assign(
    { "1/a.ts": "export default 10;" },
    ...[0, 3, 5, 6].map((i) => changesTo(0)[i]),
  );
  const change = fc.tuple(fc.nat(9), fc.nat(6)).map(([n, i]) => changesTo(n)[i]!);
  const isSame = fc.asyncProperty(fc.array(change, { minLength: 6, maxLength: 6 }), async (changes) => {
    const files = { ...first } as ProjectFiles;
    const { path, write } = project(files);
    for (const each of changes) {
      // The call before the change is still running when the next one begins.
      const earlier = bundle(path("app.ts"), true);
      await setImmediate();
      write(each);
      const [{ code }] = await Promise.all([bundle(path("app.ts"), true), earlier]);
      expect(code).toBe((await bundleOf(Object.assign(files, each), "app.ts")).code);
    }
  });
  await fc.assert(isSame, { seed: 1, numRuns: 5 });
});

test("a bundle does not depend on the folder, the encoding or the layout of node_modules", async () => {
  const SOURCES = {
    "src/app.ts":
      'import a from "../index";\nimport dep from "dep";\nimport lib from "lib";\nexport default [a, dep, lib];\n',
    "index.ts": 'import page from "./page.html";\n/*! A\n licence */\nexport default `é\n${page}`;\n',
    "page.html": "<p>\n</p>\n",
  };
  const ENCODINGS = [(text: string) => text, (text: string) => `\ufeff${text}`, utf16];
  const LAYOUTS = ["node_modules", "node_modules/.pnpm/dep@1/node_modules", "../elsewhere/node_modules"];
  const checkout = { folder: "shop", libs: "libs", newline: "\n", encoding: 0, layout: 0 };

  const codeIn = async ({ folder, libs, newline, encoding, layout }: typeof checkout) => {
    const sources = Object.entries(SOURCES).map(
      ([name, text]) => [name, ENCODINGS[encoding]!(text.replaceAll("\n", newline))] as const,
    );
    const { path, write } = project(Object.fromEntries(sources), folder);
    const [dep, lib] = [`${LAYOUTS[layout]}/dep`, `../${libs}-libs/lib`];
    write({
      [`${dep}/package.json`]: '{ "name": "dep" }',
      [`${dep}/index.js`]: "module.exports = __filename;",
      [`${lib}/package.json`]: '{ "name": "lib" }',
      [`${lib}/index.js`]: "module.exports = 2;",
      "node_modules/lib": `-> ${path(lib)}`,
      ...(layout > 0 && { "node_modules/dep": `-> ${path(dep)}` }),
    });
    return (await bundle(path("src/app.ts"))).code;
  };

  const expected = await codeIn(checkout);
  const { sources } = JSON.parse(atob(expected.split("base64,")[1]!)) as { sources: string[] };
  expect(sources.sort()).toEqual([
    "index.ts",
    "lib/index.js",
    "node_modules/dep/index.js",
    "page.html",
    "src/app.ts",
  ]);
  const name = fc.stringMatching(/^[a-zé日][a-zé日 #%'()&-]{0,8}$/);
  const checkouts = fc.record({
    folder: fc.array(name, { minLength: 1, maxLength: 3 }).map((names) => names.join("/")),
    libs: name,
    newline: fc.constantFrom("\n", "\r\n"),
    encoding: fc.nat(ENCODINGS.length - 1),
    layout: fc.nat(LAYOUTS.length - 1),
  });
  const isSame = fc.asyncProperty(checkouts, async (each) => void expect(await codeIn(each)).toBe(expected));
  await fc.assert(isSame, { seed: 1, numRuns: 40 });
});
