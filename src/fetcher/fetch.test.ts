import { mkdtempSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { scratch } from "../../test/support/commands.ts";
import { finderZipOf, utf16, zipOf } from "../../test/support/zips.ts";
import type { StoredArchive } from "../api/protocol.ts";
import { sha256 } from "../base/data.ts";
import { listen, sendText } from "../base/http-server.ts";
import { stdoutLogger } from "../base/log.ts";
import { fetchAll, type Fetcher } from "./fetch.ts";
import { loadIntoRuntime } from "./runtime-client.ts";

const files = scratch();
const storage = await listen(
  { host: "127.0.0.1", port: 0 },
  (_, response) => sendText(response, 200, "from storage"),
  stdoutLogger,
);
afterAll(() => storage.close().then(() => files.remove()));

const origin = `http://127.0.0.1:${storage.port}`;
const content = await (await fetch(origin)).text();
const ours = { url: "http://storagesvc.cladding/v1/archive?id=a", checksum: { sum: sha256(content) } };
const keys = () => [Buffer.alloc(32)];

async function fetched(stored: StoredArchive, settings: object) {
  const FetchReq = { package: { name: "cart" }, filename: "user", stored };
  const order = { FetchReq, LoadReq: { functionName: "" } } as Parameters<typeof fetchAll>[1];
  const code = mkdtempSync(join(files.dir, "code"));
  const pkg = { spec: { deployment: { literal: btoa("from the Package") } } };
  const kube = { get: () => Promise.resolve(pkg) };
  const fetcher = { kube, addresses: { service: () => origin }, dirs: { code }, controlPlane: "cladding" };
  await fetchAll({ ...fetcher, ...settings } as unknown as Fetcher, order, AbortSignal.timeout(60_000));
  return readFileSync(join(code, "user"), "utf8");
}

test("a stored archive that the executor's request names is fetched, and its checksum is verified", async () => {
  expect(await fetched(ours, { keys })).toBe(content);
  await expect(fetched({ ...ours, checksum: { sum: "0" } }, { keys })).rejects.toMatchObject({
    reason: "ChecksumMismatch",
  });
});

test("an unsigned request cannot choose the archive", async () => {
  expect(await fetched(ours, {})).toBe("from the Package");
});

test("a request cannot name an archive on another server", async () => {
  expect(await fetched({ url: `${origin}/code.zip` }, { keys })).toBe("from the Package");
});

async function deployed(archive: Buffer, functionName = "") {
  const code = mkdtempSync(join(files.dir, "code"));
  const kube = {
    get: () => Promise.resolve({ spec: { deployment: { literal: archive.toString("base64") } } }),
  };
  const fetcher = { kube, dirs: { code } } as unknown as Fetcher;
  const FetchReq = { package: { name: "cart" }, filename: "user" };
  const order = { FetchReq, LoadReq: { functionName } } as Parameters<typeof fetchAll>[1];
  await fetchAll(fetcher, order, AbortSignal.timeout(60_000));
  return { fetcher, order, top: () => readdirSync(join(code, "user")).sort() };
}

test("a Finder zip's top folder is the root, unless the entry point names it or a link leaves it", async () => {
  const zip = await finderZipOf("my shop", { "index.js": "", alias: { link: "../my shop/index.js" } });
  expect((await deployed(zip)).top()).toEqual(["alias", "index.js"]);
  expect((await deployed(zip, "my shop/index")).top()).toEqual(["my shop"]);
  expect((await deployed(await finderZipOf("shop", { "index.js": "", up: { link: ".." } }))).top()).toEqual([
    "shop",
  ]);
});

test.each([
  ['{"code":"ERR_MODULE_NOT_FOUND"}', () => zipOf({ "index.js": "(" }), "or the code has a syntax error"],
  ["SyntaxError", () => utf16("code"), "load: The file is saved as UTF-16. Save it as UTF-8. SyntaxError"],
  [
    "{}",
    () => zipOf({ "index.js": "", "lib/a.js": utf16("code").swap16() }),
    "load: lib/a.js is saved as UTF-16.",
  ],
  [
    "{}",
    () => zipOf({ "index.js": "", "data.csv": utf16("data") }),
    "load: the runtime responded with 500 and gave no cause",
  ],
])("the runtime's error response %s is reported with a cause (%#)", async (refusal, archive, message) => {
  const runtime = await listen(
    { host: "127.0.0.1", port: 0 },
    (_, response) => sendText(response, 500, refusal),
    stdoutLogger,
  );
  onTestFinished(() => runtime.close());
  const { fetcher, order } = await deployed(await archive());
  const addresses = { sibling: () => `http://127.0.0.1:${runtime.port}` } as unknown as Fetcher["addresses"];
  await expect(
    loadIntoRuntime({ ...fetcher, addresses }, order, AbortSignal.timeout(60_000)),
  ).rejects.toThrow(message);
});
