/** Tests the HTTP API of storagesvc, with the same suite for a volume and for S3. */

import { randomBytes, randomUUID } from "node:crypto";
import { statSync } from "node:fs";
import { basename, join } from "node:path";
import { PassThrough } from "node:stream";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { eventually } from "../../test/support/eventually.ts";
import { request } from "../../test/support/load.ts";
import {
  bucketBackend,
  minioProgram,
  sharedMinio,
  storageOn,
  volumeBackend,
  type Backend,
} from "../../test/support/storage/backends.ts";
import { form, formHeaders, SERVICE, tenant, type Options } from "../../test/support/storage/service.ts";
import { authHeaders, BODY_DIGEST_HEADER } from "../auth/sign.ts";
import { sha256 } from "../base/data.ts";
import { MIB } from "../base/streams.ts";
import { PART_BYTES } from "./s3/multipart.ts";
import { VolumeStore } from "./volume-store.ts";

const minio = sharedMinio();
const [a, b] = [tenant("a"), tenant("b")];

describe("on a volume", () => storeSuite(volumeBackend));
describe.skipIf(!minioProgram)("on S3", () => storeSuite(() => bucketBackend(minio().url)));

function storeSuite(newBackend: () => Backend): void {
  async function storage(options?: Options) {
    const backend = newBackend();
    return { ...(await storageOn(backend, options)), backend };
  }

  test("a tenant stores, lists, reads and deletes its own archives, and sees no others", async () => {
    const { upload, get, list, backend } = await storage();
    const [own, other, unscoped] = [await upload(a), await upload(tenant("ab")), await upload(SERVICE)];

    expect(own).toMatch(new RegExp(`^${backend.idPrefix}_tenant_/a/[\\w-]{36}$`));
    expect((await get(a, own)).text).toBe("code");
    expect(await list(a)).toEqual([own]);
    expect((await list(SERVICE)).sort()).toEqual([own, other, unscoped].sort());
    for (const id of [other, unscoped, other.replace("/ab/", "/a/../ab/"), "/etc/passwd"])
      expect((await get(a, id)).status).toBe(404);
    const statuses = [];
    for (const method of ["DELETE", "GET", "HEAD", "DELETE"])
      statuses.push((await get(a, own, method)).status);
    expect(statuses).toEqual([200, 404, 404, 404]);
  });

  test("Fission's CLI gets the storage type that makes it write a storagesvc URL", async () => {
    const { upload, get } = await storage();
    const { headers } = await get(SERVICE, await upload(a), "HEAD");
    expect(headers).toMatchObject({ "x-fission-storagetype": "local", "content-length": "4" });
  });

  test.each([0, PART_BYTES, 2 * PART_BYTES + 1])("an archive of %i bytes comes back whole", async (size) => {
    const { upload, digestOf } = await storage();
    const content = randomBytes(size);
    expect(await digestOf(a, await upload(a, content))).toBe(sha256(content));
  });

  test("every form of id is served, whichever store issued it", async () => {
    const { get, backend } = await storage();
    const [scoped, unscoped] = [`_tenant_/a/${randomUUID()}`, randomUUID()];
    await Promise.all([backend.put(scoped, "scoped"), backend.put(unscoped, "unscoped")]);
    for (const prefix of [
      "",
      backend.idPrefix,
      "/fission/fission-functions/",
      "/fission/custom/",
      "some/folder/",
    ]) {
      const responses = [
        await get(a, prefix + scoped),
        await get(SERVICE, prefix + unscoped),
        await get(b, prefix + scoped),
      ];
      expect(responses.map(({ text }) => text)).toEqual(["scoped", "unscoped", "No such archive."]);
    }
  });

  test("an archive with no owner is read by a tenant whose Package has its SHA-256, and no tenant can delete it", async () => {
    const sums: Record<string, string> = { knows: sha256("code").toUpperCase(), guesses: sha256("other") };
    const { upload, get } = await storage({
      references: (name) => [{ name: basename(id), sha256: sums[name] }],
    });
    const id = await upload(SERVICE);
    const statuses = [(await get(tenant("knows"), id, "DELETE")).status];
    for (const name of ["knows", "guesses", "names-it"]) statuses.push((await get(tenant(name), id)).status);
    expect(statuses).toEqual([404, 200, 404, 404]);
    expect((await get(tenant("knows"), await upload(SERVICE))).status).toBe(404);
  });

  test.each([
    [true, 200],
    [false, 401],
  ])("with acceptStockCli %s, four fields get %s", async (acceptStockCli, status) => {
    const { post } = await storage({ acceptStockCli });
    const stock = await post({ key: a.key }, "code", { headers: { "x-fission-auth-namespace": "a" } });
    expect([stock.status, (await post(SERVICE)).status, (await post(a)).status]).toEqual([
      status,
      status,
      200,
    ]);
  });

  test.each([
    ["unsigned", { key: undefined }, form("code"), 401],
    ["signed with another tenant's key", { ...a, namespace: "b" }, form("code"), 401],
    ["from a tenant that has left", tenant("gone"), form("code"), 403],
    ["longer than stated", a, form("longer"), 400],
    ["shorter than stated", a, form("c"), 400],
    ["cut off", a, form("code").subarray(0, -10), 400],
    ["not a form", a, Buffer.from("code"), 400],
    ["a form with no part", a, Buffer.from("--b--\r\n"), 400],
    ["too large", a, form("x".repeat(2000)), 413],
  ])("an upload that is %s leaves nothing", async (_, signer, body, status) => {
    const { post, backend } = await storage({ uploadLimit: 1000 });
    expect((await post(signer, "code", { body })).status).toBe(status);
    expect(await backend.contents()).toEqual([]);
  });

  test("an upload cannot be seen while it arrives, and leaves nothing if its sender goes away", async () => {
    const { origin, list, backend } = await storage({ keys: undefined });
    const body = new PassThrough();
    const options = { method: "POST", headers: formHeaders(500), body };
    const sending = request(origin, "/v1/archive", options).catch(() => undefined);
    // The whole file, but not the end of the form.
    body.write(form("x".repeat(500)).subarray(0, -4));
    await eventually(async () => expect(await backend.contents()).toHaveLength(1));
    expect(await list(SERVICE)).toEqual([]);
    body.destroy();
    await sending;
    await eventually(async () => expect(await backend.contents()).toEqual([]));
  });

  /** Sends the beginning of an upload of `size` bytes, and then waits. */
  function begin(origin: string, signer: typeof a, size: number, { statesDigest = false } = {}) {
    const [body, bodySha256] = [new PassThrough(), sha256("any")];
    const headers = {
      ...formHeaders(size),
      ...authHeaders(signer, { method: "POST", target: "/v1/archive", bodySha256 }),
      ...(statesDigest && { [BODY_DIGEST_HEADER]: bodySha256 }),
    };
    body.write(form("x".repeat(100)).subarray(0, -10));
    onTestFinished(() => void body.destroy());
    const response = request(origin, "/v1/archive", { method: "POST", headers, body });
    response.catch(() => undefined);
    return { body, response };
  }
  const forged = { ...a, namespace: "b" };

  test("before the body is read, a wrong signature is rejected if a digest is declared, and a large upload if none is", async () => {
    const { origin, post, backend } = await storage();
    expect((await begin(origin, forged, 2000 * MIB, { statesDigest: true }).response).status).toBe(401);
    expect((await begin(origin, forged, 257 * MIB).response).status).toBe(413);
    expect(await backend.contents()).toEqual([]);

    const headers = { [BODY_DIGEST_HEADER]: sha256(form("code")) };
    expect((await post(a, "code", { headers })).status).toBe(200);
  });

  test("a body that is not the one whose digest was signed is not kept", async () => {
    const { origin, backend } = await storage();
    const { body, response } = begin(origin, a, 100, { statesDigest: true });
    body.end(form("x".repeat(100)).subarray(-10));
    expect((await response).status).toBe(401);
    expect(await backend.contents()).toEqual([]);
  });

  test("a tenant's unfinished uploads count against its own budget, and unverified ones against no budget", async () => {
    const { origin, post, backend } = await storage({ budget: 1000 });
    const headers = { [BODY_DIGEST_HEADER]: sha256(form("code")) };
    const { body } = begin(origin, a, 999, { statesDigest: true });
    begin(origin, forged, 999);
    await eventually(async () => expect(await backend.contents()).toHaveLength(2));
    expect((await post(a, "code", { headers })).status).toBe(429);
    expect((await post(b, "code", { headers })).status).toBe(200);
    body.destroy();
    await eventually(async () => expect((await post(a, "code", { headers })).status).toBe(200));
  });

  test("uploads that race for the last of a budget do not both get it, and other tenants' archives do not count", async () => {
    const { post, get, list, backend } = await storage({ budget: 9 });
    const responses = await Promise.all([a, a, a, a, b].map((signer) => post(signer)));
    expect(responses.map(({ status }) => status).sort()).toEqual([200, 200, 200, 429, 429]);
    expect(responses.find(({ status }) => status === 429)?.headers["retry-after"]).toBe("60");
    expect(await backend.contents()).toHaveLength(3);
    await get(a, (await list(a))[0]!, "DELETE");
    expect((await post(a)).status).toBe(200);
  });

  test("a tenant that has been granted another's archives reads them, and deletes none", async () => {
    const { upload, get } = await storage({
      isGrantedByOwner: (grantee, owner) => grantee === "new" && owner === "old",
    });
    const id = await upload(tenant("old"));
    const statusOf = async (name: string, method: string) => (await get(tenant(name), id, method)).status;
    expect([
      await statusOf("new", "DELETE"),
      await statusOf("new", "GET"),
      await statusOf("other", "GET"),
    ]).toEqual([404, 200, 404]);
  });

  test("uploads and requests are reported to the pruner, unless they are rejected", async () => {
    const uses: string[] = [];
    const { upload, post, get } = await storage({ onUse: ({ owner }, use) => uses.push(`${owner} ${use}`) });
    const id = await upload(a);
    await Promise.all([get(b, id), post(tenant("gone")), get(a, id, "HEAD")]);
    expect(uses).toEqual(["a uploaded", "a requested"]);
  });
}

test("stalled uploads with a wrong signature use at most half of the free space, and are evicted for Fission's CLI", async () => {
  const backend = volumeBackend();
  const held = async () =>
    (await backend.contents()).reduce(
      (sum, path) => sum + statSync(join(backend.settings.volume, path)).size,
      0,
    );
  const free = vi
    .spyOn(VolumeStore.prototype, "freeBytes")
    .mockImplementation(async () => 8 * MIB - (await held()));
  onTestFinished(() => free.mockRestore());
  const { origin, post } = await storageOn(backend);

  const statuses: number[] = [];
  const stall = () => {
    const body = new PassThrough();
    const signature = authHeaders(a, { method: "POST", target: "/v1/archive", bodySha256: sha256("other") });
    const headers = { ...formHeaders(3 * MIB), ...signature };
    request(origin, "/v1/archive", { method: "POST", headers, body }).then(
      ({ status }) => statuses.push(status),
      () => undefined,
    );
    body.write(form(Buffer.alloc(3 * MIB)).subarray(0, -4));
    onTestFinished(() => void body.destroy());
  };
  for (let i = 0; i < 4; i++) stall();
  await eventually(async () =>
    expect([statuses, (await backend.contents()).length]).toEqual([[503, 503, 503], 1]),
  );
  await eventually(async () => expect(await held()).toBe(3 * MIB));

  const stock = await post({ key: b.key }, randomBytes(2 * MIB), {
    headers: { "x-fission-auth-namespace": "b" },
  });
  expect(stock.status).toBe(200);
  await eventually(async () => expect([statuses.length, await held()]).toEqual([4, 2 * MIB]));
});

test("far below a budget, uploads do not list the store, and the budget is still enforced to the byte", async () => {
  const list = vi.spyOn(VolumeStore.prototype, "list");
  onTestFinished(() => list.mockRestore());
  const { upload, post } = await storageOn(volumeBackend(), { budget: 10_000 });
  // The servers of earlier tests still list their stores in the background, for their own tenants.
  const own = tenant("far-below");
  for (let i = 0; i < 20; i++) await upload(own, "ten bytes.");
  // The store is listed for the first upload, and perhaps once more in the background.
  expect([1, 2]).toContain(list.mock.calls.filter(([name]) => name === own.namespace).length);
  expect((await post(own, "x".repeat(9801))).status).toBe(429);
  expect((await post(own, "x".repeat(9800))).status).toBe(200);
  expect((await post(own, "x")).status).toBe(429);
});
