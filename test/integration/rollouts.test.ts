/** Tests the condition `RolledOut`, the annotation `updating-since`, and that a pod runs the code of its revision. */

import { beforeAll, describe, expect, test } from "vitest";
import { Functions, Packages, type Fn } from "../../src/api/kinds.ts";
import { Annotation } from "../../src/api/names.ts";
import { poll, sleepOrAbort } from "../../src/base/time.ts";
import { currentCondition } from "../../src/kube/conditions.ts";
import { Deployments, Pods } from "../../src/kube/kinds.ts";
import { refOf } from "../../src/kube/objects.ts";
import { functionReturning } from "../support/cluster.ts";
import { runBy } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";
import { range, underLoad } from "../support/load.ts";

const { kube } = cluster;
const namespace = "rollouts";
const ref = (name: string) => ({ namespace, name });
const textAt = async (path: string) => (await cluster.call(path)).text;
const annotate = (name: string, since: string | null) =>
  kube.patch(Functions, ref(name), { metadata: { annotations: { [Annotation.updatingSince]: since } } });
const setCode = (name: string, code: string) =>
  kube.patch(Packages, ref(name), { spec: { deployment: { literal: btoa(code) } } });

/** Changes the Package and then the Function's generation, as `clad fn update` does. */
async function update(name: string, code: string): Promise<void> {
  const { resourceVersion } = (await setCode(name, code)).metadata;
  const annotations = { [Annotation.updatingSince]: null, [Annotation.loadRequested]: resourceVersion };
  const spec = { package: { packageref: { resourceversion: resourceVersion } } };
  await kube.patch(Functions, ref(name), { metadata: { annotations }, spec });
}

/** Polls often, so that the caller's next request follows the condition closely. */
async function rolledOut(name: string): Promise<void> {
  let fn: Fn | undefined;
  const isDone = async () => {
    fn = await kube.get(Functions, ref(name));
    return ["Loaded", "RolledOut"].every((type) => currentCondition(fn, type)?.status === "True");
  };
  expect(await poll(isDone, { timeoutMs: 60_000, everyMs: 10 }), JSON.stringify(fn?.status)).toBe(true);
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace, "node", { poolsize: 2 });
});

describe.each(["poolmgr", "newdeploy"] as const)("with %s", (type) => {
  test("no request gets the earlier code once RolledOut is True, and broken code never rolls out", async () => {
    const name = `busy-${type}`;
    const path = await cluster.deploy(namespace, name, functionReturning("0"), { spec: runBy(type) });
    const { failures } = await underLoad(cluster.access.router!, path, async () => {
      for (const word of ["1", "0"]) {
        await update(name, functionReturning(word));
        await rolledOut(name);
        expect(await Promise.all(range(0, 3).map(() => textAt(path)))).toEqual([word, word, word]);
      }
      await update(name, "module.exports = (");
      await cluster.waitForReason(Functions, ref(name), "LoadFailed", "RolledOut");
    });
    expect(failures).toEqual([]);
    await kube.delete(Functions, ref(name));
  });

  test("until a client's last write, pods keep serving and a cold start gets the last loaded code", async () => {
    const name = `half-${type}`;
    const spec = { ...runBy(type, { MinScale: 0 }), functionTimeout: 5 };
    const path = await cluster.deploy(namespace, name, functionReturning("old"), { spec });
    expect(await textAt(path)).toBe("old");
    await rolledOut(name);
    const pods = await cluster.recordedPods(namespace, name);

    await annotate(name, new Date().toISOString());
    await setCode(name, functionReturning("half"));
    await eventually(async () =>
      expect(currentCondition(await kube.get(Packages, ref(name)), "Ready")?.status).toBe("True"),
    );
    const { bodies, failures } = await underLoad(cluster.access.router!, path, () => sleepOrAbort(1000));
    expect({ bodies, failures }).toEqual({ bodies: ["old"], failures: [] });
    expect((await cluster.servingPods(namespace, name)).map(refOf)).toEqual(
      expect.arrayContaining(pods.map(refOf)),
    );

    for (const pod of await cluster.servingPods(namespace, name)) await kube.delete(Pods, refOf(pod));
    await sleepOrAbort(500);
    expect(await textAt(path)).toBe("old");

    await update(name, functionReturning("new"));
    await rolledOut(name);
    expect(await textAt(path)).toBe("new");
    await kube.delete(Functions, ref(name));
  });
});

test("the annotation of a client that has died expires", async () => {
  const path = await cluster.deploy(namespace, "abandoned", functionReturning("old"));
  expect(await textAt(path)).toBe("old");
  await annotate("abandoned", "2020-01-01T00:00:00Z");
  await setCode("abandoned", functionReturning("new"));
  await cluster.waitForResponse(path, "new");
  const { annotations = {} } = (await kube.get(Functions, ref("abandoned")))!.metadata;
  expect(annotations).not.toHaveProperty([Annotation.updatingSince]);
});

test("a rollback does not wait for a slow load, whose pod then never serves", async () => {
  const path = await cluster.deploy(namespace, "slow", functionReturning("good"));
  const { bodies, failures } = await underLoad(
    cluster.access.router!,
    path,
    async () => {
      await rolledOut("slow");
      const block = "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10000);";
      await update("slow", block + functionReturning("slow"));
      const claimed = async () =>
        (await cluster.pods(namespace, "functionName=slow,!fission.io/served")).length;
      await eventually(async () => expect(await claimed()).toBe(1));
      await update("slow", functionReturning("good"));
      await rolledOut("slow");
      await eventually(async () => expect(await claimed()).toBe(0));
    },
    1,
  );
  expect({ bodies, failures }).toEqual({ bodies: ["good"], failures: [] });
});

test("a pod of a Deployment does not load other code than its template names", async () => {
  const path = await cluster.deploy(namespace, "exact", functionReturning("a"), {
    spec: runBy("newdeploy", { MaxScale: 2 }),
  });
  await rolledOut("exact");
  await annotate("exact", new Date().toISOString());
  await setCode("exact", functionReturning("b"));
  const { bodies, failures } = await underLoad(cluster.access.router!, path, async () => {
    // An autoscaler adds a pod between the client's writes, and the client then takes its change back.
    await kube.patch(Deployments, ref("newdeploy-exact"), { spec: { replicas: 2 } });
    await eventually(async () => {
      const pods = await cluster.pods(namespace, "functionName=exact");
      expect(
        pods.filter(({ status }) => status?.containerStatuses?.every(({ state }) => state?.running)),
      ).toHaveLength(2);
    });
    await sleepOrAbort(3000);
    await update("exact", functionReturning("a"));
    await eventually(async () => expect(await cluster.servingPods(namespace, "exact")).toHaveLength(2));
    await sleepOrAbort(500);
  });
  expect({ bodies, failures }).toEqual({ bodies: ["a"], failures: [] });
});
