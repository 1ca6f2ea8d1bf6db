/**
 * Runs the same tests for a tenant that existed when the components started, one that was added later, and
 * one that was enabled again.
 */
import { randomBytes } from "node:crypto";
import { beforeAll, describe, expect, test } from "vitest";
import { FissionTenants, Functions, HttpTriggers } from "../../src/api/kinds.ts";
import { COMPONENTS } from "../../src/api/names.ts";
import { ConfigMaps, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef } from "../../src/kube/objects.ts";
import { functionReading, SLEEPER } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { underLoad } from "../support/load.ts";

const { kube } = cluster;
const TENANTS = ["came-early", "came-late", "came-back"];
let components: string[];

async function join(namespace: string) {
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
  await kube.create(Secrets, { metadata: { namespace, name: "secrets" }, stringData: { value: "first" } });
  await kube.create(ConfigMaps, { metadata: { namespace, name: "configs" }, data: { value: "first" } });
  const code = `${functionReading(`${namespace}/secrets/value`)} // ${randomBytes(150_000).toString("hex")}`;
  await cluster.clad(
    `fn create -n ${namespace} --name secrets --env node --secret secrets --requestsperpod 9 --url /${namespace}/secrets --nowait --code`,
    files.file(`${namespace}.js`, code),
  );
}

beforeAll(async () => {
  await join("came-early");
  await cluster.restart(COMPONENTS);
  components = await cluster.podAndContainerIds("cladding");
  await Promise.all([join("came-late"), join("came-back")]);
  await cluster.waitForResponse("/came-back/secrets", "first");
  await cluster.clad("tenant disable -n came-back --force");
  await cluster.clad("tenant enable -n came-back");
});

describe.each(TENANTS)("%s", (namespace) => {
  test("has every condition, and starts a function from storage with its Secret", async () => {
    await cluster.waitForReason(FissionTenants, clusterRef(namespace), "Onboarded");
    const { conditions = [] } = (await kube.get(FissionTenants, clusterRef(namespace)))!.status!;
    expect(conditions.filter(({ status }) => status === "True").map(({ type }) => type)).toEqual(
      expect.arrayContaining([
        "RBACProvisioned",
        "ServiceAccountsReady",
        "AuthKeyProvisioned",
        "WatchActive",
        "Ready",
      ]),
    );
    await cluster.waitForReason(
      HttpTriggers,
      { namespace, name: (await kube.list(HttpTriggers, { namespace })).items[0]!.metadata.name },
      "RouteAdmitted",
    );
    expect((await cluster.call(`/${namespace}/secrets`)).text).toBe("first");
  });

  test("a changed Secret or ConfigMap reaches the function that uses it, and no other, with no failed request", async () => {
    const spec = { configmaps: [{ name: "configs" }], requestsPerPod: 9 };
    await cluster.deploy(namespace, "configs", functionReading(`${namespace}/configs/value`, "configs"), {
      spec,
    });
    const podsOf = (name: string) =>
      cluster.podAndContainerIds(namespace, `functionName=${name},fission.io/served=true`);

    for (const [changed, spared] of [
      ["secrets", "configs"],
      ["configs", "secrets"],
    ] as const) {
      await cluster.call(`/${namespace}/${spared}`);
      await cluster.recordedPods(namespace, spared);
      const [before, ref] = [await podsOf(spared), { namespace, name: changed }];
      const load = await underLoad(summary.router, `/${namespace}/${changed}`, async () => {
        if (changed === "secrets") await kube.patch(Secrets, ref, { stringData: { value: "second" } });
        else await kube.patch(ConfigMaps, ref, { data: { value: "second" } });
        await cluster.waitForResponse(`/${namespace}/${changed}`, "second");
        await cluster.waitForReason(Functions, ref, "Available");
      });
      expect(load).toMatchObject({ failures: [], bodies: ["first", "second"] });
      expect(await podsOf(spared)).toEqual(before);
    }
  });

  test("a function scales out, and an idle one is reaped", async () => {
    const path = await cluster.deploy(namespace, "busy", SLEEPER, { spec: { idletimeout: 1 } });
    await eventually(async () => {
      const answers = await Promise.all([1, 2].map(() => cluster.call(`${path}?ms=1000`)));
      expect(new Set(answers.map(({ text }) => text)).size).toBe(2);
    });
    await eventually(async () => expect(await cluster.servingPods(namespace, "busy")).toEqual([]));
  });
});

test("no component has restarted", async () => {
  expect(await cluster.podAndContainerIds("cladding")).toEqual(components);
});
