import { mkdtempSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { scratch } from "../../test/support/commands.ts";
import type { StoredArchive } from "../api/protocol.ts";
import { sha256 } from "../base/data.ts";
import { listen, sendText } from "../base/http-server.ts";
import { stdoutLogger } from "../base/log.ts";
import { fetchAll, type Fetcher } from "./fetch.ts";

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
  const order = { package: { name: "cart" }, filename: "user", stored } as Parameters<typeof fetchAll>[1];
  const code = mkdtempSync(join(files.dir, "code"));
  const pkg = { spec: { deployment: { literal: btoa("from the Package") } } };
  const kube = { get: () => Promise.resolve(pkg) };
  const fetcher = { kube, network: { service: () => origin }, dirs: { code }, controlPlane: "cladding" };
  await fetchAll({ ...fetcher, ...settings } as unknown as Fetcher, order, AbortSignal.timeout(60_000));
  return readFileSync(join(code, "user"), "utf8");
}

test("an archive in our storage is fetched on the executor's word, and still checked", async () => {
  expect(await fetched(ours, { keys })).toBe(content);
  await expect(fetched({ ...ours, checksum: { sum: "0" } }, { keys })).rejects.toMatchObject({
    reason: "ChecksumMismatch",
  });
});

test("an unsigned order cannot say what runs", async () => {
  expect(await fetched(ours, {})).toBe("from the Package");
});

test("nor can one that names another server", async () => {
  expect(await fetched({ url: `${origin}/code.zip` }, { keys })).toBe("from the Package");
});
