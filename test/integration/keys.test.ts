/** Tests that each tenant has its own keys, and that they give no access to another tenant. */

import { randomBytes } from "node:crypto";
import { beforeAll, describe, expect, test } from "vitest";
import { packageNameOf } from "../../src/api/defaults.ts";
import { Functions, Packages } from "../../src/api/kinds.ts";
import { decodeKey, deriveKey } from "../../src/auth/derive.ts";
import { signed, type Signer } from "../../src/auth/sign.ts";
import { Secrets, Services } from "../../src/kube/kinds.ts";
import { loopbackResolver } from "../../src/kube/address-resolver.ts";
import { secretValue } from "../../src/kube/objects.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { request } from "../support/load.ts";

const [A, B] = ["keys-a", "keys-b"];

const keySecret = (namespace: string) =>
  cluster.kube.get(Secrets, { namespace, name: "fission-internal-auth" });
const keyOf = async (namespace: string, entry: string) =>
  decodeKey(secretValue(await keySecret(namespace), entry)!);
const master = async () => secretValue(await keySecret("cladding"), "secret")!;

async function status(
  origin: string,
  signer: Signer,
  call: { method?: string; target: string; body?: string },
) {
  return (await request(origin, call.target, signed(signer, call))).status;
}

beforeAll(async () => {
  for (const tenant of [A, B]) await cluster.tenant(tenant).then(() => cluster.environment(tenant));
});

test("a tenant's namespace holds keys of its own, and never the master", async () => {
  const [a, b] = [(await keySecret(A))!.data!, (await keySecret(B))!.data!];
  expect(Object.keys(a)).toEqual([
    "builderKey",
    expect.stringMatching(/^builderKey\./),
    "fetcherKey",
    "storageKey",
  ]);
  expect(new Set([...Object.values(a), ...Object.values(b), (await master()).toString("base64")]).size).toBe(
    7,
  );
  expect(await keyOf(A, "fetcherKey")).toEqual(deriveKey(await master(), "fetcher", A));
});

test("a fetcher accepts its own tenant's key, and no other", async () => {
  const [pod] = await cluster.warmPods(B, "node", 1);
  const fetcher = loopbackResolver({}).pod(pod!, 8000)!;
  const call = { method: "POST", target: "/specialize", body: "{}" };

  expect(await status(fetcher, { key: undefined }, call)).toBe(401);
  expect(await status(fetcher, { key: await keyOf(A, "fetcherKey") }, call)).toBe(401);
  expect(await status(fetcher, { key: await keyOf(B, "storageKey") }, call)).toBe(401);
  expect(await status(fetcher, { key: deriveKey(await master(), "fetcher") }, call)).toBe(401);
  // The signature is accepted, and the request then fails because it is empty.
  expect(await status(fetcher, { key: await keyOf(B, "fetcherKey") }, call)).toBe(400);
});

test.each([
  ["executor", "/cladding/v1/capacity"],
  ["router-internal", "/fission-function/team-a/hello"],
  ["router-internal", "/cladding/v1/usage"],
])("%s rejects %s unsigned or with a tenant's key", async (name, target) => {
  const service = await cluster.kube.get(Services, { namespace: "cladding", name });
  const origin = service!.metadata.annotations!["cladding.dev/direct-url"]!;
  for (const key of [undefined, await keyOf(A, "fetcherKey")]) {
    expect(await status(origin, { key }, { method: "POST", target, body: "{}" })).toBe(401);
  }
});

describe("an archive in storage", () => {
  let [url, target] = ["", ""];

  beforeAll(async () => {
    const code = files.file(
      "large.js",
      `${functionReturning("from storage")}\n// ${randomBytes(200_000).toString("hex")}`,
    );
    await cluster.clad(`fn create -n ${B} --name large --env node --url /${B}/large --code`, code);
    const fn = await cluster.kube.get(Functions, { namespace: B, name: "large" });
    url = (await cluster.kube.get(Packages, { namespace: B, name: packageNameOf(fn!) }))!.spec.deployment!
      .url!;
    target = url.replace("http://storagesvc.cladding", "");
  });

  test("is loaded by its own tenant", async () => {
    expect(decodeURIComponent(target)).toContain(`/_tenant_/${B}/`);
    expect((await cluster.call(`/${B}/large`)).text).toBe("from storage");
    expect(
      await status(summary.storage, { key: await keyOf(B, "storageKey"), namespace: B }, { target }),
    ).toBe(200);
  });

  test.each(["GET", "HEAD", "DELETE"])(
    "rejects %s from another tenant and from an unsigned request",
    async (method) => {
      const key = await keyOf(A, "storageKey");
      expect(await status(summary.storage, { key: undefined, namespace: B }, { method, target })).toBe(401);
      expect(await status(summary.storage, { key, namespace: B }, { method, target })).toBe(401);
      expect(await status(summary.storage, { key, namespace: A }, { method, target })).toBe(404);
    },
  );

  test("is of no use to another tenant's Package that names its URL", async () => {
    const path = await cluster.deploy(A, "borrower", "");
    await cluster.kube.patch(
      Packages,
      { namespace: A, name: "borrower" },
      { spec: { deployment: { literal: null, url } } },
    );
    // The Package reports this before any request, and reveals no more than if the archive did not exist.
    await cluster.waitForReason(Packages, { namespace: A, name: "borrower" }, "ArchiveMissing");
    await eventually(async () =>
      expect(
        await cluster.waitForReason(Functions, { namespace: A, name: "borrower" }, "PackageNotReady"),
      ).toContain("no such archive"),
    );
    expect((await cluster.call(path)).status).toBe(500);
  });

  test("that is deleted after its Package was checked fails the next cold start, which says why", async () => {
    const ref = { namespace: B, name: "bereft" };
    const path = await cluster.deploy(B, ref.name, "");
    await cluster.kube.patch(Packages, ref, { spec: { deployment: { literal: null, url } } });
    await cluster.waitForReason(Packages, ref, "NoBuildRequired");
    await cluster.waitForReason(Functions, ref, "Available");
    const signer = { key: await keyOf(B, "storageKey"), namespace: B };
    await cluster.kubectl("scale -n cladding deployment/buildermgr --replicas 0");
    try {
      await eventually(async () => expect(await cluster.pods("cladding", "svc=buildermgr")).toEqual([]));
      expect(await status(summary.storage, signer, { method: "DELETE", target })).toBe(200);
      expect((await cluster.call(path)).status).toBe(500);
      expect(await cluster.waitForReason(Functions, ref, "ArchiveUnavailable")).toContain("no such archive");
    } finally {
      await cluster.kubectl("scale -n cladding deployment/buildermgr --replicas 1");
    }
    await cluster.waitForReason(Packages, ref, "ArchiveMissing");
  });
});
