import type { Secret } from "kubernetes-types/core/v1.js";
import { beforeAll, expect, test } from "vitest";
import { Functions } from "../../src/api/kinds.ts";
import { Events, Secrets } from "../../src/kube/kinds.ts";
import { refOf, secretValue, type Ref } from "../../src/kube/objects.ts";
import { reading } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, summary } from "../support/fixtures.ts";
import { underLoad } from "../support/load.ts";

const { kube } = cluster;
const TENANTS = ["share-a", "share-b"];

function source(name: string, password: string, targets: string[]): Secret {
  const grants = targets.map((target, i): [string, string] => [`to.propagation.crossplane.io/${i}`, target]);
  return {
    metadata: { namespace: "platform", name, annotations: Object.fromEntries(grants) },
    stringData: { password },
  };
}

function target(namespace: string, name: string, from = `platform/${name}`): Secret {
  const [fromNamespace = "", fromName = ""] = from.split("/");
  const annotations = {
    "from.propagation.crossplane.io/namespace": fromNamespace,
    "from.propagation.crossplane.io/name": fromName,
  };
  return { metadata: { namespace, name, annotations } };
}

const passwordOf = async (ref: Ref) => secretValue(await kube.get(Secrets, ref), "password")?.toString();
const arrives = (ref: Ref, password: string) =>
  eventually(async () => expect(await passwordOf(ref)).toBe(password));
const rotate = (name: string, password: string) =>
  kube.patch(Secrets, { namespace: "platform", name }, { stringData: { password } });

/** The propagator's word that it has looked at a Secret and left it alone. */
const reported = ({ namespace, name }: Ref, reason: string) =>
  eventually(async () => {
    const { items } = await kube.list(Events, {
      namespace,
      fieldSelector: `involvedObject.name=${name},reason=${reason}`,
    });
    expect(items).not.toEqual([]);
    return items[0]!.message;
  });

beforeAll(() => Promise.all(TENANTS.map((tenant) => cluster.tenant(tenant))));

test("a link that is restored with new UIDs, targets first, gets the next rotation", async () => {
  const targets = TENANTS.map((namespace) => ({ namespace, name: "restored" }));
  const all = [...targets, { namespace: "platform", name: "restored" }];
  await kube.create(
    Secrets,
    source(
      "restored",
      "first",
      TENANTS.map((tenant) => `${tenant}/restored`),
    ),
  );
  for (const ref of targets)
    await kube.create(Secrets, target(ref.namespace, ref.name)).then(() => arrives(ref, "first"));

  const saved = await Promise.all(all.map(async (ref) => (await kube.get(Secrets, ref))!));
  for (const ref of all) await kube.delete(Secrets, ref);
  for (const { metadata, data } of saved) {
    const { name, namespace, annotations, uid } = metadata;
    const restored = await kube.create(Secrets, { metadata: { name, namespace, annotations }, data });
    expect(restored.metadata.uid).not.toBe(uid);
    if (namespace === "platform") continue;
    await reported(refOf(restored), "NoConsent");
    expect(await passwordOf(refOf(restored))).toBe("first");
  }

  await rotate("restored", "second");
  for (const ref of targets) await arrives(ref, "second");
});

test("nothing moves until both sides agree, and nothing after one withdraws", async () => {
  const [asking, silent] = [
    { namespace: "share-a", name: "guarded" },
    { namespace: "share-b", name: "guarded" },
  ];
  await kube.create(Secrets, source("guarded", "first", ["share-b/guarded"]));
  await kube.create(Secrets, { metadata: silent, stringData: { password: "its own" } });
  await kube.create(Secrets, target(asking.namespace, asking.name));

  const fix = /kubectl (annotate .*)/.exec((await reported(asking, "NoConsent"))!)![1]!;
  expect(await passwordOf(asking)).toBeUndefined();
  await cluster.kubectl(fix);
  await arrives(asking, "first");

  await kube.create(Secrets, target("share-a", "witness", "platform/guarded"));
  await cluster.kubectl(fix.replace(/=.*/, "=share-a/witness --overwrite"));
  await rotate("guarded", "second");
  await arrives({ namespace: "share-a", name: "witness" }, "second");
  expect([await passwordOf(asking), await passwordOf(silent)]).toEqual(["first", "its own"]);
});

test("a target equals its source byte for byte, keeps its own metadata, and is mended when edited", async () => {
  const ref = { namespace: "share-a", name: "exact" };
  const data = { binary: Buffer.from([0, 255, 10]).toString("base64"), empty: "" };
  await kube.create(Secrets, { ...source("exact", "", ["share-a/exact"]), stringData: undefined, data });
  const { metadata } = target(ref.namespace, ref.name);
  await kube.create(Secrets, {
    metadata: { ...metadata, labels: { mine: "yes" } },
    stringData: { stale: "x" },
  });

  const inStep = () => eventually(async () => expect((await kube.get(Secrets, ref))?.data).toEqual(data));
  await inStep();
  await kube.patch(Secrets, ref, { stringData: { binary: "edited" } });
  await inStep();
  expect((await kube.get(Secrets, ref))?.metadata.labels).toEqual({ mine: "yes" });
});

test("a rotation reaches a running function with no failed request", async () => {
  await cluster.environment("share-a");
  await kube.create(Secrets, source("live", "first", ["share-a/live"]));
  await kube.create(Secrets, target("share-a", "live"));
  await arrives({ namespace: "share-a", name: "live" }, "first");
  const spec = { secrets: [{ name: "live" }], requestsPerPod: 10 };
  const path = await cluster.deploy("share-a", "reader", reading("share-a/live/password"), { spec });

  const load = await underLoad(summary.router, path, async () => {
    await rotate("live", "second");
    await eventually(async () => expect((await cluster.call(path)).text).toBe("second"));
    await cluster.reason(Functions, { namespace: "share-a", name: "reader" }, "Available");
  });
  expect(load).toMatchObject({ failures: [], bodies: ["first", "second"] });
});
