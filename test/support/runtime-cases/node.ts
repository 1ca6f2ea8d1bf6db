/** The cases for the Node.js runtime and its builder. */

import { utf16 } from "../zips.ts";
import { post, type Case } from "./case.ts";

const returning = (value: string) => `module.exports = async (context) => (${value})`;
const body = (value: string) => returning(`{ status: 200, body: ${value} }`);
const saying = (word: string) => body(JSON.stringify(word));
const withCallback = (code: string) => `module.exports = (context, callback) => { ${code} }`;
const error = (text: RegExp) => ({ status: 500, text });

const TOOL = {
  "tool/package.json": JSON.stringify({ name: "tool", version: "1.0.0", bin: "cli.js" }),
  "tool/cli.js": `#!/usr/bin/env node\nrequire("fs").writeFileSync("made.json", '"made by the tool"')`,
  "tool/index.js": "module.exports = 'from the tool'",
};
const withTool = (scripts = {}) => JSON.stringify({ devDependencies: { tool: "file:tool" }, scripts });

export const NODE_CASES: Case[] = [
  // Loading
  { title: "CommonJS", code: saying("yes"), gives: "yes" },
  {
    title: "ESM with top-level await",
    code: { "a.mjs": "const body = await 'yes'; export default () => ({ status: 200, body })" },
    gives: "yes",
  },
  {
    title: "a named export",
    code: { "lib/a.js": "exports.run = () => ({ status: 200, body: 'yes' })" },
    entryPoint: "lib/a.run",
    gives: "yes",
  },
  {
    title: "a method of an exported instance",
    code: { "a.js": "module.exports = new (class { run() { return { status: 200, body: 'yes' } } })" },
    entryPoint: "a.run",
    gives: "yes",
  },
  {
    title: "a static method of an exported class",
    code: { "a.js": "module.exports = class { static run() { return { status: 200, body: 'yes' } } }" },
    entryPoint: "a.run",
    gives: "yes",
  },
  {
    title: "a module beside a program of its name",
    code: { tool: "#!/bin/sh\nexit 1 1", "tool.js": saying("yes") },
    entryPoint: "tool",
    gives: "yes",
  },
  {
    title: "index.js, with no entry point",
    code: { "a.js": saying("a"), "index.js": saying("index") },
    gives: "index",
  },
  {
    title: "the main of package.json",
    code: { "a.js": saying("a"), "index.js": saying("index"), "package.json": '{"main":"a.js"}' },
    gives: "a",
  },
  {
    title: "a main in a folder",
    code: { "dist/a.js": saying("a"), "index.js": saying("index"), "package.json": '{"main":"dist/a.js"}' },
    gives: "a",
    onFission: "index",
  },
  {
    title: "a package.json that is not JSON",
    code: { "a.cjs": saying("a"), "index.cjs": saying("index"), "package.json": "{" },
    gives: "index",
  },
  {
    title: "a syntax error",
    code: { "index.js": "require('./lib/a')", "lib/a.js": "\nlet let = (" },
    gives: { refused: /^SyntaxError: .*\(lib\/a\.js, line 2\)$/ },
    onFission: { refused: /ERR_MODULE_NOT_FOUND/ },
  },
  {
    title: "a syntax error in ESM",
    code: { "index.mjs": "export const a = 1;\n\nexport default (]" },
    gives: { refused: /^SyntaxError: .*\(index\.mjs, line 3\)$/ },
    onFission: { refused: /ERR_MODULE_NOT_FOUND/ },
  },
  {
    title: "a throw while loading",
    code: "\nnull.field",
    gives: { refused: /^TypeError: .*\(line 2\)$/ },
    onFission: { refused: "{}" },
  },
  {
    title: "a package that is missing",
    code: "require('absent')",
    gives: { refused: /'absent' \(line 1\)\. .*list absent in package\.json/ },
    onFission: { refused: /MODULE_NOT_FOUND/ },
  },

  // Requests
  {
    title: "a JSON body",
    code: body("context.request.body.a"),
    request: post("application/json", '{"a":"yes"}'),
    gives: "yes",
  },
  {
    title: "a form",
    code: body("context.request.body"),
    request: post("application/x-www-form-urlencoded", "a[b]=1"),
    gives: '{"a[b]":"1"}',
  },
  {
    title: "a text body",
    code: body("context.request.body"),
    request: post("text/csv", "größe"),
    gives: "größe",
  },
  {
    title: "a body of bytes",
    code: body("String(Buffer.isBuffer(context.request.body))"),
    request: post("application/octet-stream", "a"),
    gives: "true",
  },
  {
    title: "a body of another type, as a stream",
    code: body("context.request"),
    request: post("application/xml", "<a/>"),
    gives: "<a/>",
  },
  {
    title: "a body over BODY_PARSER_LIMIT",
    code: saying("yes"),
    env: { BODY_PARSER_LIMIT: "1kb" },
    request: post("text/plain", "x".repeat(2000)),
    gives: { status: 413 },
  },
  {
    title: "a path and a query",
    code: body("[context.request.path, context.request.query]"),
    request: { path: "/a/b?c=1&c=2" },
    gives: '["/a/b",{"c":["1","2"]}]',
  },

  // Responses
  {
    title: "a status, JSON and headers",
    code: returning("{ status: 201, body: { a: 1 }, headers: { 'X-A': ['b', 'c'] } }"),
    gives: { status: 201, text: '{"a":1}', headers: { "x-a": "b, c" } },
  },
  { title: "a status alone", code: returning("{ status: 204 }"), gives: { status: 204, text: "" } },
  { title: "bytes", code: body("new TextEncoder().encode('yes')"), gives: "yes" },
  { title: "a Node.js stream", code: body("require('stream').Readable.from(['y', 'es'])"), gives: "yes" },
  {
    title: "a rejection",
    code: returning("Promise.reject(new Error('private'))"),
    gives: error(/^Internal server error$/),
  },
  {
    title: "the callback, later",
    code: withCallback("setTimeout(callback, 20, 202, 'yes', { 'X-A': 'b' }); return { hello: 1 }"),
    gives: { status: 202, text: "yes", headers: { "x-a": "b" } },
  },
  {
    title: "the callback, twice",
    code: withCallback("callback(200, 'x'.repeat(9e6)); callback(200, 'no')"),
    gives: "x".repeat(9e6),
    onFission: { noAnswer: true },
  },
  {
    title: "a throw after the callback",
    code: withCallback("callback(200, 'x'.repeat(9e6)); throw new Error()"),
    gives: "x".repeat(9e6),
    onFission: { noAnswer: true },
  },
  {
    title: "the callback with nothing, and then the response",
    code: withCallback("callback(); setTimeout(() => context.response.send('yes'))"),
    gives: "yes",
  },
  {
    title: "the response, after returning {}",
    code: returning("setTimeout(() => context.response.send('yes'), 20), {}"),
    gives: "yes",
  },
  ...["(...all) => later(...all)", "(context = {}) => later(context)"].map((wrapper) => ({
    title: `the response, after returning {} from ${wrapper}`,
    code: `const later = (context) => (setTimeout(() => context.response.send('yes'), 20), {});
      module.exports = ${wrapper}`,
    gives: "yes",
    onFission: { noAnswer: true as const },
  })),
  {
    title: "data that is async iterable",
    code: body("{ items: [1], async *[Symbol.asyncIterator]() { yield { id: 1 } } }"),
    gives: '{"items":[1]}',
  },
  {
    title: "the response, after returning a timer",
    code: returning("setTimeout(() => context.response.send('yes'), 20)"),
    gives: "yes",
  },
  {
    title: "the response, after returning the request",
    code: returning("context.request.on('end', () => context.response.send('yes')).resume()"),
    gives: "yes",
  },
  {
    title: "a pipe into the response",
    code: returning("require('stream').Readable.from(['yes']).pipe(context.response), { piped: true }"),
    gives: "yes",
  },

  // Responses that Fission's runtime cannot send
  {
    title: "a web stream",
    code: body("new Blob(['yes']).stream()"),
    gives: "yes",
    needsBuiltIn: true,
    onFission: "{}",
  },
  {
    title: "a Blob",
    code: body("new Blob(['yes'], { type: 'image/png' })"),
    gives: { text: "yes", headers: { "content-type": "image/png" } },
    needsBuiltIn: true,
    onFission: "{}",
  },
  {
    title: "an ArrayBuffer",
    code: body("await new Blob(['yes']).arrayBuffer()"),
    gives: "yes",
    needsBuiltIn: true,
    onFission: "{}",
  },
  {
    title: "an async generator",
    code: body("(async function* () { yield 'y'; yield 'es' })()"),
    gives: "yes",
    needsBuiltIn: true,
    onFission: "{}",
  },
  ...[
    ["an async generator", "(async function* () { yield { id: 1 } })()", "{}"],
    ["a web stream", "new ReadableStream({ pull: (queue) => queue.enqueue({ id: 1 }) })", "{}"],
    ["a Node.js stream", "require('stream').Readable.from([{ id: 1 }])", ""],
  ].map(([kind, value = "", onFission]): Case => ({
    title: `${kind} of objects`,
    code: body(value),
    gives: error(/gave an object\. Give strings or bytes/),
    needsBuiltIn: onFission === "{}",
    onFission,
  })),
  {
    title: "an async generator that throws at once",
    code: body("(async function* () { throw new Error('private') })()"),
    gives: { ...error(/^Internal server error$/), log: /private/ },
    needsBuiltIn: true,
    onFission: "{}",
  },
  {
    title: "an async generator that throws later",
    code: body(
      "(async function* () { yield 'y'; await require('timers/promises').setTimeout(50); throw new Error() })()",
    ),
    gives: { noAnswer: true },
    needsBuiltIn: true,
    onFission: "{}",
  },
  {
    title: "a web Response",
    code: returning("Response.json({ a: 1 }, { status: 201, headers: { 'X-A': 'b' } })"),
    gives: { status: 201, text: '{"a":1}', headers: { "x-a": "b" } },
    needsBuiltIn: true,
    onFission: { status: 201, text: "{}", headers: { "x-a": null } },
  },
  {
    title: "a compressed answer from fetch",
    code: returning(`context.request.path === "/inner"
      ? { status: 200, body: require("zlib").gzipSync("yes"), headers: { "Content-Encoding": "gzip" } }
      : fetch("http://" + context.request.headers.host + "/inner")`),
    gives: "yes",
    needsBuiltIn: true,
    onFission: "{}",
  },
  {
    title: "an answer that is returned beside an unused callback",
    code: withCallback("return { status: 200, body: 'yes' }"),
    gives: "yes",
    onFission: { noAnswer: true },
  },
  ...[
    ['{ hello: "world" }', "an object with no status"],
    ["{ statusCode: 200, body: 'a' }", "an object with no status"],
    ["new (class Order { id = 1 })", "an object with no status"],
    ["[]", "an array"],
    ["'hello'", "a string"],
    ["require('stream').Readable.from(['a'])", "a stream"],
  ].map(([value = "", kind]): Case => ({
    title: `a returned ${value}`,
    code: returning(value),
    gives: error(new RegExp(`returned ${kind}\\. Return \\{ status, body`)),
    onFission: { noAnswer: true },
  })),
  {
    title: "nothing",
    code: returning("undefined"),
    gives: error(/returned undefined/),
    onFission: error(/Internal/),
  },
  {
    title: "a status that is a word",
    code: returning("{ status: 'ok' }"),
    gives: error(/a string as its status/),
    onFission: error(/Internal/),
  },
  {
    title: "the callback with an error first",
    code: withCallback("setTimeout(callback, 0, null, 'yes')"),
    gives: error(/null as its status.*callback\(200/),
    onFission: { noAnswer: true },
  },
  {
    title: "a body that was not awaited",
    code: body("Promise.resolve('a')"),
    gives: error(/a Promise as its body/),
    onFission: "{}",
  },
  {
    title: "a Map as the body",
    code: body("new Map([[1, 2]])"),
    gives: error(/a Map as its body/),
    onFission: "{}",
  },
  {
    title: "a BigInt in the body, from a timer",
    code: withCallback("setTimeout(callback, 0, 200, { id: 1n })"),
    gives: error(/JSON cannot hold/),
    onFission: { noAnswer: true },
  },
  {
    title: "a header of two lines",
    code: returning("{ status: 200, headers: { 'X-A': 'b\\nc' } }"),
    gives: error(/a header that HTTP does not allow/),
    onFission: error(/Internal/),
  },

  // Builds
  {
    title: "a postinstall script that runs a tool from devDependencies",
    isBuilt: true,
    code: {
      ...TOOL,
      "package.json": withTool({ postinstall: "tool" }),
      "index.js": body("require('./made.json')"),
    },
    gives: "made by the tool",
  },
  {
    title: "a package in devDependencies that cannot be installed",
    isBuilt: true,
    code: {
      "tool/package.json": JSON.stringify({ name: "tool", version: "1.0.0", scripts: { install: "exit 1" } }),
      "package.json": withTool({ test: "tool" }),
      "index.js": saying("yes"),
    },
    gives: "yes",
    onFission: { buildFails: /command failed/ },
  },
  {
    title: "an import from devDependencies",
    isBuilt: true,
    code: {
      ...TOOL,
      "package.json": withTool(),
      "index.js": `const tool = require('tool'); ${body("tool")}`,
    },
    gives: { refused: /Move tool from devDependencies to dependencies/ },
    onFission: "from the tool",
  },
  {
    title: "a package.json in UTF-16",
    isBuilt: true,
    code: { "package.json": utf16("{}") },
    gives: { buildFails: /package\.json is saved as UTF-16/ },
    onFission: { buildFails: /EJSONPARSE/ },
  },
];
