import { randomBytes, randomUUID } from "node:crypto";
import { basename } from "node:path";
import { PassThrough } from "node:stream";
import { describe, expect, test } from "vitest";
import { eventually } from "../../test/support/eventually.ts";
import { request } from "../../test/support/load.ts";
import {
  bucketPlace,
  minioProgram,
  sharedMinio,
  storageOn,
  volumePlace,
  type Place,
} from "../../test/support/storage/places.ts";
import { form, formHeaders, SERVICE, tenant, type Options } from "../../test/support/storage/service.ts";
import { sha256 } from "../base/data.ts";
import { PART_BYTES } from "./s3/parts.ts";

const minio = sharedMinio();
const [a, b] = [tenant("a"), tenant("b")];

describe("on a volume", () => storeSuite(volumePlace));
describe.skipIf(!minioProgram)("on S3", () => storeSuite(() => bucketPlace(minio().url)));

function storeSuite(newPlace: () => Place): void {
  async function storage(options?: Options) {
    const place = newPlace();
    return { ...(await storageOn(place, options)), place };
  }

  test("a tenant stores, lists, reads and deletes its own archives, and sees no others", async () => {
    const { upload, get, list, place } = await storage();
    const [own, other, unscoped] = [await upload(a), await upload(tenant("ab")), await upload(SERVICE)];

    expect(own).toMatch(new RegExp(`^${place.idPrefix}_tenant_/a/[\\w-]{36}$`));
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

  test("the stock CLI is told what makes it write a URL of ours", async () => {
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
    const { get, place } = await storage();
    const [scoped, unscoped] = [`_tenant_/a/${randomUUID()}`, randomUUID()];
    await Promise.all([place.put(scoped, "scoped"), place.put(unscoped, "unscoped")]);
    for (const prefix of [
      "",
      place.idPrefix,
      "/fission/fission-functions/",
      "/fission/custom/",
      "some/folder/",
    ]) {
      const answers = [
        await get(a, prefix + scoped),
        await get(SERVICE, prefix + unscoped),
        await get(b, prefix + scoped),
      ];
      expect(answers.map(({ text }) => text)).toEqual(["scoped", "unscoped", "No such archive."]);
    }
  });

  test("an archive with no owner is read by a tenant whose Package gives its SHA-256, and deleted by none", async () => {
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
    const { post, place } = await storage({ uploadLimit: 1000 });
    expect((await post(signer, "code", { body })).status).toBe(status);
    expect(await place.contents()).toEqual([]);
  });

  test("an upload cannot be seen while it arrives, and leaves nothing if its sender goes away", async () => {
    const { origin, list, place } = await storage({ keys: undefined });
    const body = new PassThrough();
    const call = { method: "POST", headers: formHeaders(500), body };
    const sending = request(origin, "/v1/archive", call).catch(() => undefined);
    // The whole file, but not the end of the form.
    body.write(form("x".repeat(500)).subarray(0, -4));
    await eventually(async () => expect(await place.contents()).toHaveLength(1));
    expect(await list(SERVICE)).toEqual([]);
    body.destroy();
    await sending;
    await eventually(async () => expect(await place.contents()).toEqual([]));
  });

  test("uploads that race for the last of a budget do not both get it, and other tenants' archives do not count", async () => {
    const { post, get, list, place } = await storage({ budget: 9 });
    const answers = await Promise.all([a, a, a, a, b].map((signer) => post(signer)));
    expect(answers.map(({ status }) => status).sort()).toEqual([200, 200, 200, 429, 429]);
    expect(answers.find(({ status }) => status === 429)?.headers["retry-after"]).toBe("60");
    expect(await place.contents()).toHaveLength(3);
    await get(a, (await list(a))[0]!, "DELETE");
    expect((await post(a)).status).toBe(200);
  });

  test("a tenant that has been granted another's archives reads them, and deletes none", async () => {
    const { upload, get } = await storage({ inherits: (heir, owner) => heir === "new" && owner === "old" });
    const id = await upload(tenant("old"));
    const statusOf = async (name: string, method: string) => (await get(tenant(name), id, method)).status;
    expect([
      await statusOf("new", "DELETE"),
      await statusOf("new", "GET"),
      await statusOf("other", "GET"),
    ]).toEqual([404, 200, 404]);
  });

  test("the pruner hears of uploads and of requests, but not of refused ones", async () => {
    const heard: string[] = [];
    const { upload, post, get } = await storage({ onUse: ({ owner }, how) => heard.push(`${owner} ${how}`) });
    const id = await upload(a);
    await Promise.all([get(b, id), post(tenant("gone")), get(a, id, "HEAD")]);
    expect(heard).toEqual(["a uploaded", "a requested"]);
  });
}
