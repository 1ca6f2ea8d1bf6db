/** Tests triggers on a real cluster with several routers. */

import { afterAll, beforeAll, expect, test } from "vitest";
import { CanaryConfigs, HttpTriggers } from "../../src/api/kinds.ts";
import { SECOND } from "../../src/base/time.ts";
import { refOf } from "../../src/kube/objects.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, killContainer, ownNode, underLoad } from "./fixtures.ts";

const namespace = "triggered";
const clad = (line: string, ...more: string[]) => cluster.clad(`-n ${namespace} ${line}`, ...more);

/** Deploys a function with one pod, which responds with every value of `header` that it has received. */
async function deployCollector(name: string, header: string) {
  const code = `const seen = [];
    module.exports = async ({ request: { headers } }) => {
      if (headers["${header}"]) seen.push(headers["${header}"]);
      return { status: 200, body: seen };
    };`;
  const spec = { concurrency: 1, requestsPerPod: 50, retainPods: 1 };
  const path = await cluster.deploy(namespace, name, code, { spec });
  return (count: number) =>
    eventually(async () => {
      const seen = JSON.parse((await cluster.call(path)).text) as string[];
      expect(seen.length).toBeGreaterThanOrEqual(count);
      return seen;
    });
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
});
afterAll(() => cluster.dropTenant(namespace));

test.skipIf(!ownNode)(
  "a leader that is killed repeats no tick, and loses at most the one that it had claimed",
  async () => {
    const atLeast = await deployCollector("ticked", "x-cladding-scheduled-time");
    await atLeast(0);
    await clad("tt create --name beat --function ticked --cron", "@every 2s");
    await atLeast(1);
    await killContainer(refOf((await cluster.pods("cladding", "svc=triggers"))[0]!), "triggers");
    const ticks = (await atLeast((await atLeast(1)).length + 4)).map((time) => Date.parse(time) / SECOND / 2);
    await clad("tt delete --name beat");
    expect(new Set(ticks).size).toBe(ticks.length);
    expect(Math.max(...ticks) - Math.min(...ticks)).toBeLessThanOrEqual(ticks.length);
  },
);

test("a canary sums the counts of both routers, and a watch trigger fires for the new pod", async () => {
  const atLeast = await deployCollector("watching", "x-kubernetes-event-type");
  await clad("watch create --function watching --labels functionName=new");
  for (const name of ["old", "new"]) await cluster.deploy(namespace, name, functionReturning(name));
  await clad(
    "route create --name split --url /triggered/split --function old --weight 100 --function new --weight 0",
  );
  await cluster.waitForResponse("/triggered/split", "old");

  const ref = { namespace, name: "split" };
  await clad(
    "canary create --name split --httptrigger split --oldfn old --newfn new --step 50 --interval 2s",
  );
  const load = await underLoad("/triggered/split", () =>
    cluster.waitForReason(CanaryConfigs, ref, "Succeeded"),
  );
  expect(load.failures).toEqual([]);
  expect((await cluster.kube.get(HttpTriggers, ref))!.spec.functionref.functionweights).toEqual({
    old: 0,
    new: 100,
  });
  expect((await atLeast(1))[0]).toBe("ADDED");
});
