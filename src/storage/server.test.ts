import { readdirSync } from "node:fs";
import { join } from "node:path";
import { PassThrough } from "node:stream";
import { expect, onTestFinished, test } from "vitest";
import { scratch } from "../../test/support/commands.ts";
import { eventually } from "../../test/support/eventually.ts";
import { request } from "../../test/support/load.ts";
import { archiveTarget } from "../api/protocol.ts";
import { deriveKey } from "../auth/keys.ts";
import { signed, type Signer } from "../auth/sign.ts";
import { listen } from "../base/http-server.ts";
import { silentLogger } from "../base/log.ts";
import type { AccessPolicy } from "./access.ts";
import { storageRoutes } from "./server.ts";
import { VolumeStore } from "./volume-store.ts";

const master = Buffer.from("master");
const tenant = (namespace: string): Signer => ({
  key: deriveKey(master, "storagesvc", namespace),
  namespace,
});
const service: Signer = { key: deriveKey(master, "storagesvc") };
const form = (content: string) =>
  `--b\r\nContent-Disposition: form-data; name="uploadfile"; filename="f"\r\n\r\n${content}\r\n--b--\r\n`;
const FORM = { "content-type": "multipart/form-data; boundary=b", "x-file-size": "4" };

async function storage(policy: Partial<AccessPolicy> = {}) {
  const files = scratch();
  const access: AccessPolicy = {
    keys: (name, namespace) => [deriveKey(master, name, namespace)],
    acceptStockCli: true,
    isTenant: (name) => name !== "gone",
    inherits: () => false,
    budgetOf: () => undefined,
    onBadSignature: () => undefined,
    ...policy,
  };
  const listener = await listen(
    { host: "127.0.0.1", port: 0 },
    storageRoutes(await VolumeStore.open(files.dir), access, 1000),
    silentLogger,
  );
  onTestFinished(() => listener.close(0).then(() => files.remove()));

  const origin = `http://127.0.0.1:${listener.port}`;
  const send = (signer: Signer, call: Parameters<typeof signed>[1]) =>
    request(origin, call.target, signed(signer, call));
  const post = (signer: Signer, body = form("code"), headers = {}) =>
    send(signer, { method: "POST", target: "/v1/archive", headers: { ...FORM, ...headers }, body });
  return {
    origin,
    send,
    post,
    upload: async (signer: Signer) => (JSON.parse((await post(signer)).text) as { id: string }).id,
    stored: () =>
      readdirSync(files.dir, { recursive: true, withFileTypes: true })
        .filter((each) => each.isFile())
        .map((each) => join(each.parentPath, each.name)),
  };
}

test("a tenant stores, lists, reads and deletes its own archives, and sees no others", async () => {
  const { upload, send } = await storage();
  const [own, other, unscoped] = [
    await upload(tenant("a")),
    await upload(tenant("b")),
    await upload(service),
  ];
  const get = (id: string, method = "GET") => send(tenant("a"), { method, target: archiveTarget(id) });

  expect(own).toMatch(/^\/fission\/fission-functions\/_tenant_\/a\/[\w-]{36}$/);
  expect(await get(own)).toMatchObject({ text: "code", headers: { "x-fission-storagetype": "local" } });
  expect(JSON.parse((await send(tenant("a"), { target: "/v1/archive" })).text)).toEqual([own]);
  expect(JSON.parse((await send(service, { target: "/v1/archive" })).text)).toHaveLength(3);
  for (const id of [other, unscoped, other.replace("/b/", "/a/../b/"), "/etc/passwd"])
    expect((await get(id)).status).toBe(404);
  expect([(await get(own, "DELETE")).status, (await get(own)).status]).toEqual([200, 404]);
});

test.each([
  [true, 200],
  [false, 401],
])("with acceptStockCli %s, four fields get %s", async (acceptStockCli, status) => {
  const { post } = await storage({ acceptStockCli });
  const stock = await post({ key: tenant("a").key }, form("code"), { "x-fission-auth-namespace": "a" });
  expect([stock.status, (await post(service)).status, (await post(tenant("a"))).status]).toEqual([
    status,
    status,
    200,
  ]);
});

test.each([
  ["unsigned", { key: undefined }, form("code"), 401],
  ["signed with another tenant's key", { ...tenant("a"), namespace: "b" }, form("code"), 401],
  ["from a tenant that has left", tenant("gone"), form("code"), 403],
  ["of another size than stated", tenant("a"), form("longer"), 400],
  ["cut off", tenant("a"), form("code").slice(0, -10), 400],
  ["not a form", tenant("a"), "code", 400],
  ["too large", tenant("a"), form("x".repeat(2000)), 413],
])("an upload that is %s leaves nothing", async (_, signer, body, status) => {
  const { post, stored } = await storage();
  expect((await post(signer, body)).status).toBe(status);
  expect(stored()).toEqual([]);
});

test("an upload whose sender goes away leaves nothing", async () => {
  const { origin, stored } = await storage({ keys: undefined });
  const body = new PassThrough();
  const sending = request(origin, "/v1/archive", { method: "POST", headers: FORM, body }).catch(
    () => undefined,
  );
  body.write(form("x".repeat(500)).slice(0, -20));
  await eventually(() => expect(stored()).toHaveLength(1));
  body.destroy();
  await sending;
  await eventually(() => expect(stored()).toEqual([]));
});

test("uploads that race for the last of a budget do not both get it, and other tenants' archives do not count", async () => {
  const { post, stored } = await storage({ budgetOf: () => 9 });
  const answers = await Promise.all(["a", "a", "a", "a", "b"].map((name) => post(tenant(name))));
  expect(answers.map(({ status }) => status).sort()).toEqual([200, 200, 200, 429, 429]);
  expect(answers.find(({ status }) => status === 429)?.headers["retry-after"]).toBe("60");
  expect(stored()).toHaveLength(3);
});

test("a tenant that has been granted another's archives reads them, and deletes none", async () => {
  const { upload, send } = await storage({ inherits: (heir, owner) => heir === "new" && owner === "old" });
  const target = archiveTarget(await upload(tenant("old")));
  const statusOf = async (name: string, method: string) =>
    (await send(tenant(name), { method, target })).status;
  expect([
    await statusOf("new", "DELETE"),
    await statusOf("new", "GET"),
    await statusOf("other", "GET"),
  ]).toEqual([404, 200, 404]);
});
