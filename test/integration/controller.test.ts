/** The controller runner and the helper for owned objects, against a real API server. */

import type { ConfigMap } from "kubernetes-types/core/v1.js";
import { describe, expect, onTestFinished, test } from "vitest";
import { TimeTriggers, type TimeTrigger } from "../../src/api/kinds.ts";
import { httpClient, textOf } from "../../src/base/http-client.ts";
import { listen } from "../../src/base/http-server.ts";
import { Listeners } from "../../src/base/listeners.ts";
import { silentLogger as log } from "../../src/base/log.ts";
import { Metrics } from "../../src/base/metrics.ts";
import { linkedAbortController } from "../../src/base/time.ts";
import { applyChild, deleteChildren } from "../../src/kube/children.ts";
import { findCondition, ready } from "../../src/kube/conditions.ts";
import { Controller, watch, type ControllerOptions } from "../../src/kube/controller.ts";
import { Informer } from "../../src/kube/informer.ts";
import { ConfigMaps, manifest, Namespaces } from "../../src/kube/kinds.ts";
import { refOf } from "../../src/kube/objects.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";

const { kube } = cluster;

/** Makes a namespace that is not a tenant, so that Cladding's own controllers leave its objects alone. */
async function setUp(namespace: string) {
  await kube.create(Namespaces, { metadata: { name: namespace } });
  const stop = linkedAbortController();
  onTestFinished(() => stop.abort());
  const deps = { kube, log, signal: stop.signal, metrics: new Metrics() };
  const timers = new Informer({ ...deps, kind: TimeTriggers }).open(namespace);
  const configMaps = new Informer({ ...deps, kind: ConfigMaps });
  return {
    ...deps,
    timers,
    configMaps,
    addTimer: (name: string) =>
      kube.create(TimeTriggers, {
        metadata: { namespace, name },
        spec: { cron: "@daily", functionref: { type: "name", name: "fn" } },
      }),
    controller: (options: Omit<ControllerOptions<TimeTrigger>, "name">) =>
      new Controller(deps, { name: "test", for: timers, ...options }),
  };
}

async function scrape(metrics: Metrics): Promise<string> {
  const server = await listen({ host: "127.0.0.1", port: 0 }, (_, out) => metrics.send(out, "public"), log);
  onTestFinished(() => server.close(0));
  return textOf(await httpClient(`http://127.0.0.1:${server.port}`)({ target: "/" }));
}

describe("the controller runner", () => {
  test("writes the returned conditions once, and again for a new generation", async () => {
    const { controller, addTimer, timers, signal } = await setUp("runner-status");
    const ref = refOf(await addTimer("a"));
    await timers.whenSynced();
    const versions: string[] = [];
    controller({
      reconcile({ object }) {
        versions.push(object!.metadata.resourceVersion);
        return { conditions: { Ready: ready("Seen", object!.spec.cron) }, requeueAfterMs: 10 };
      },
    }).start(signal);
    await eventually(() => expect(versions.length).toBeGreaterThan(5));
    expect(new Set(versions).size).toBe(2);

    await kube.patch(TimeTriggers, ref, { spec: { cron: "@hourly" } });
    await eventually(async () =>
      expect(findCondition(await kube.get(TimeTriggers, ref), "Ready")).toMatchObject({
        message: "@hourly",
        observedGeneration: 2,
      }),
    );
  });

  test("waits for the caches that it depends on, and then reconciles what it has skipped", async () => {
    const { controller, addTimer, timers, configMaps, signal, metrics } = await setUp("runner-sync");
    await addTimer("a");
    await timers.whenSynced();
    const seen: string[] = [];
    controller({ dependsOn: [configMaps], reconcile: ({ ref }) => void seen.push(ref.name) }).start(signal);
    await eventually(async () => expect(await scrape(metrics)).toMatch(/outcome="success"} [1-9]/));
    expect(seen).toEqual([]);

    configMaps.open("runner-sync");
    await eventually(() => expect(seen).toContain("a"));
  });

  test("retries after an error, and counts it", async () => {
    const { controller, addTimer, signal, metrics } = await setUp("runner-retry");
    let attempts = 0;
    controller({
      reconcile() {
        if (++attempts < 3) throw new Error("injected");
        return undefined;
      },
    }).start(signal);
    await addTimer("a");
    await eventually(() => expect(attempts).toBeGreaterThanOrEqual(3));
    const text = await scrape(metrics);
    expect(text).toContain('cladding_controller_reconciles_total{controller="test",outcome="error"} 2');
    expect(text).toContain('cladding_controller_queue_depth{controller="test"} 0');
  });

  test("queues the keys of its watches, leaves out what the predicate rejects, and restarts", async () => {
    const { controller, addTimer, timers, signal } = await setUp("runner-watches");
    const [wanted] = await Promise.all([addTimer("wanted"), addTimer("ignored")]);
    await eventually(() => expect(timers.all()).toHaveLength(2));
    const [tenants, others] = [new Listeners<[string]>(), new Listeners<[string]>()];
    const seen: string[] = [];
    const runner = controller({
      predicate: ({ object }) => object.metadata.name === "wanted",
      namespaceWatches: [{ onChange: (listener) => tenants.add(listener) }],
      watches: [
        watch({ onChange: (listener: (name: string) => void) => others.add(listener) }, (name) => [
          { namespace: "runner-watches", name },
        ]),
      ],
      reconcile: ({ ref, object }) => void seen.push(object ? ref.name : `no ${ref.name}`),
    });
    const expectNext = async (...names: string[]) => {
      await eventually(() => expect(seen).toEqual(names));
      seen.length = 0;
    };

    const firstRun = linkedAbortController(signal);
    runner.start(firstRun.signal);
    await expectNext("wanted");
    tenants.call("runner-watches");
    others.call("other");
    await expectNext("wanted", "no other");

    firstRun.abort();
    others.call("while-stopped");
    runner.start(signal);
    await expectNext("wanted");
    await kube.delete(TimeTriggers, refOf(wanted));
    await expectNext("no wanted");
  });
});

describe("owned objects", () => {
  const desiredIn = (namespace: string, data: Record<string, string>) =>
    manifest(ConfigMaps, { metadata: { namespace, name: "child" }, data });
  const isUpToDate = (current: ConfigMap, desired: ConfigMap) => current.data?.a === desired.data?.a;

  test("are written only when they differ, and a rejection is returned", async () => {
    const context = await setUp("children-apply");
    const cache = context.configMaps.open("children-apply");
    await cache.whenSynced();
    const apply = (data: Record<string, string>) => {
      const desired = desiredIn("children-apply", data);
      return applyChild(context, {
        desired,
        current: cache.get(refOf(desired)),
        isUpToDate,
        cache,
        beforeCreate: undefined,
      });
    };
    expect(await apply({ a: "1" })).toMatchObject({ outcome: "applied" });
    expect(await apply({ a: "1" })).toMatchObject({ outcome: "unchanged" });
    expect(await apply({ "not a key": "" })).toMatchObject({ outcome: "rejected", error: { status: 422 } });
  });

  test("are not added to the cache again by a response that comes after their deletion", async () => {
    const { configMaps } = await setUp("children-late");
    await configMaps.open("children-late").whenSynced();
    const desired = desiredIn("children-late", {});
    const createAndDelete = async () => {
      const created = await kube.apply(desired);
      await eventually(() => expect(configMaps.get(refOf(desired))).toBeDefined());
      await kube.delete(ConfigMaps, refOf(desired));
      await eventually(() => expect(configMaps.get(refOf(desired))).toBeUndefined());
      return created;
    };
    await configMaps.recordWrite(refOf(desired), createAndDelete());
    expect(configMaps.get(refOf(desired))).toBeUndefined();
  });

  test("are in the cache as soon as they are created, without a watch event", async () => {
    const deps = await setUp("children-early");
    const scope = { labelSelector: "never-matches" };
    const cache = new Informer({ ...deps, kind: ConfigMaps, scope }).open("children-early");
    await cache.whenSynced();
    const desired = desiredIn("children-early", {});
    await applyChild(deps, { desired, current: undefined, isUpToDate, cache, beforeCreate: undefined });
    expect(cache.get(refOf(desired))).toBeDefined();
  });

  test("are deleted by UID, so a newer object of the same name stays", async () => {
    const context = await setUp("children-delete");
    const desired = desiredIn("children-delete", {});
    const first = await kube.apply(desired);
    await deleteChildren(context, ConfigMaps, [first]);
    expect(await kube.get(ConfigMaps, refOf(desired))).toBeUndefined();
    await kube.apply(desired);
    await deleteChildren(context, ConfigMaps, [first]);
    expect(await kube.get(ConfigMaps, refOf(desired))).toBeDefined();
  });
});
