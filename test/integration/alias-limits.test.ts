/** Tests aliases and versions at a full budget, and those that another tool owns or has written. */
import { expect, test } from "vitest";
import { FunctionAliases, Functions, FunctionVersions } from "../../src/api/kinds.ts";
import { replicasOf } from "../../src/executor/cache/informers.ts";
import { ConfigMaps, Deployments } from "../../src/kube/kinds.ts";
import { controlledBy } from "../../src/kube/objects.ts";
import { aliasedFunction } from "../support/alias-moves.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, summary } from "../support/fixtures.ts";
import { underLoad } from "../support/load.ts";

const { kube } = cluster;
const [ONE, TWO] = [functionReturning("one"), functionReturning("two")];

test("at a full budget, a move and a rollback between Deployments fail no request", async () => {
  const namespace = "alias-replicas";
  await cluster.tenant(namespace);
  await cluster.environment(namespace, "node", { poolsize: 0 });
  const InvokeStrategy = { ExecutionStrategy: { ExecutorType: "newdeploy", MaxScale: 1 } } as const;
  const alias = await aliasedFunction(cluster, { namespace, name: "f" }, [ONE, TWO], {
    spec: { InvokeStrategy },
  });
  await cluster.waitForResponse(alias.path, "one");
  const replicas = async () =>
    replicasOf((await kube.list(Deployments, { namespace, labelSelector: "functionName=f" })).items);
  // One replica is the Function's own, and one is the first version's.
  await eventually(async () => expect(await replicas()).toBe(2));
  await cluster.changeTenant(namespace, { budget: { functionPods: 2 } });

  const load = await underLoad(summary.router, alias.path, async () => {
    for (const [sequence, body] of [
      [2, "two"],
      [1, "one"],
    ] as const) {
      await alias.change({ version: `f-v${sequence}` });
      expect((await cluster.call(alias.path)).text).toBe(body);
      await eventually(async () => expect(await alias.pods(3 - sequence)).toEqual([]));
      expect(await replicas()).toBe(2);
    }
  });
  expect(load.failures).toEqual([]);
}, 120_000);

test("a version and an alias that another tool owns serve, whatever the version's number", async () => {
  const namespace = "alias-owners";
  const ref = (name: string) => ({ namespace, name });
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
  const alias = await aliasedFunction(cluster, ref("f"), [ONE]);
  const tool = controlledBy(ConfigMaps, await kube.create(ConfigMaps, { metadata: ref("tool") }));
  const [{ metadata, spec }] = alias.versions as [(typeof alias.versions)[0]];
  const name = "f-v2000000000";
  await kube.create(FunctionVersions, {
    metadata: { ...ref(name), annotations: { ...metadata.annotations }, ownerReferences: tool },
    spec: { ...spec, sequence: 2_000_000_000 },
  });
  await eventually(async () =>
    expect((await kube.get(FunctionVersions, ref(name)))?.metadata.ownerReferences).toMatchObject([
      { kind: "Function" },
      { kind: "ConfigMap" },
    ]),
  );
  await eventually(async () => expect((await kube.get(Functions, ref("f")))?.status?.version).toBe(name));

  const owners = (await alias.get()).metadata.ownerReferences ?? [];
  await kube.patch(FunctionAliases, ref("f"), { metadata: { ownerReferences: [...tool, ...owners] } });
  await alias.change({ provisionedConcurrency: { target: 1 } });
  await cluster.waitForResponse(alias.path, "one");
});
