/** Measures what a tenant's large objects add to the heaps of the components that watch them. */
import { randomBytes } from "node:crypto";
import { afterAll, expect, test } from "vitest";
import { Functions, HttpTriggers, Packages, TimeTriggers } from "../../src/api/kinds.ts";
import { MIB, readLimited } from "../../src/base/streams.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";
import { inParallel, range } from "../support/load.ts";
import { heapOf, metricsOf } from "../support/observe.ts";

const { kube } = cluster;
const namespace = "bulky";
const COMPONENTS = ["executor", "buildermgr", "triggers"];
const text = () => randomBytes(125_000).toString("hex");
const heaps = () => Promise.all(COMPONENTS.map(async (name) => heapOf(await metricsOf(cluster, name)) / MIB));

afterAll(async () => {
  await cluster.dropTenant(namespace);
  for (const { apiVersion, plural } of [Functions, Packages, HttpTriggers, TimeTriggers]) {
    const target = `/apis/${apiVersion}/namespaces/${namespace}/${plural}`;
    await readLimited((await kube.send({ method: "DELETE", target })).body);
  }
  await cluster.restart(COMPONENTS, { NODE_OPTIONS: "" });
});

test("200 Functions of 250 KB, and 50 each of large Packages and triggers, add little to any component's heap", async () => {
  await cluster.restart(COMPONENTS, { NODE_OPTIONS: "--expose-gc" });
  await cluster.tenant(namespace, {}, { budget: { objects: 0, objectBytes: 0 } });
  const before = await heaps();

  const [environment, functionref] = [{ name: "none" }, { type: "name", name: "f0" } as const];
  await inParallel(range(0, 200), 4, async (i) => {
    const ref = { namespace, name: `f${i}` };
    const metadata = { ...ref, annotations: { note: text() } };
    // The executor ignores the pod spec of a pooled function.
    const podspec = { containers: [{ name: "unused", args: [text()] }] };
    const spec = { environment, package: {} };
    await kube.create(Functions, i % 2 ? { metadata, spec } : { metadata: ref, spec: { ...spec, podspec } });
    if (i >= 50) return;
    await kube.create(Packages, { metadata, spec: { environment, deployment: { literal: text() } } });
    await kube.create(TimeTriggers, { metadata, spec: { cron: "@yearly", functionref } });
    await kube.create(HttpTriggers, {
      metadata,
      spec: { relativeurl: `/bulky/${i}`, methods: ["GET"], functionref },
    });
  });
  await cluster.waitForReason(Functions, { namespace, name: "f199" }, "EnvironmentNotFound");
  await cluster.waitForReason(Packages, { namespace, name: "f49" }, "NoBuildRequired");
  await eventually(async () =>
    expect((await kube.get(TimeTriggers, { namespace, name: "f49" }))?.status?.conditions).toBeDefined(),
  );

  // The objects total 95 MiB.
  await eventually(async () => {
    const after = await heaps();
    const weights = COMPONENTS.map(
      (name, i) => `${name} ${before[i]!.toFixed(1)} to ${after[i]!.toFixed(1)} MiB`,
    );
    console.log(weights.join(", "));
    expect(Math.max(...after.map((heap, i) => heap - before[i]!)), weights.join(", ")).toBeLessThan(6);
  }, 20_000);
});
