/** Tests TimeTriggers and KubernetesWatchTriggers on a cluster. */

import { beforeAll, expect, test, vi } from "vitest";
import { TimeTriggers, WatchTriggers } from "../../src/api/kinds.ts";
import { silentLogger } from "../../src/base/log.ts";
import { linkedAbortController, SECOND } from "../../src/base/time.ts";
import { ApiError } from "../../src/kube/client.ts";
import { timestamp } from "../../src/kube/conditions.ts";
import { Namespaces, Services } from "../../src/kube/kinds.ts";
import { refOf, type Stored } from "../../src/kube/objects.ts";
import { watchSource } from "../../src/triggers/kubewatch/source.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { recorder, withoutTriggers, type Recorded } from "../support/recorder.ts";

const { kube } = cluster;
const [namespace, neighbour] = ["events", "events-other"];
const clad = (line: string, ...more: string[]) => cluster.clad(`-n ${namespace} ${line}`, ...more);
const calling = (name: string) => ({ type: "name", name }) as const;

beforeAll(async () => {
  await Promise.all([namespace, neighbour].map((name) => cluster.tenant(name)));
  await cluster.environment(namespace);
});

const secondsOf = (calls: Recorded[]) =>
  calls.map(({ headers }) => Date.parse(headers["x-cladding-scheduled-time"]!) / SECOND);
const moreThan = (calls: unknown[], count: number) =>
  eventually(() => expect(calls.length).toBeGreaterThan(count));

test("a timer calls its function once for each tick, through a restart and a change of leader", async () => {
  const { calls, code } = await recorder();
  await cluster.deploy(namespace, "ticked", code);
  await clad(
    "tt create --name beat --function ticked --method put --cron",
    "@every 1s",
    "--subpath",
    "a b?x=1",
  );
  await moreThan(calls, 1);
  expect(calls[0]).toMatchObject({
    method: "PUT",
    url: "/a%20b?x=1",
    headers: { "x-fission-timer-name": "beat" },
  });

  await cluster.restart(["triggers"]);
  await moreThan(calls, calls.length + 1);
  const [leader] = await cluster.pods("cladding", "svc=triggers");
  await cluster.kubectl(`delete -n cladding pod ${leader!.metadata.name}`);
  await moreThan(calls, calls.length + 1);
  const seconds = secondsOf(calls).sort();
  expect(seconds).toEqual(seconds.map((_, i) => seconds[0]! + i));

  await cluster.waitForReason(TimeTriggers, { namespace, name: "beat" }, "Answered", "Delivered");
  expect(await clad("tt list")).toMatch(/beat +@every 1s +ticked +\d{4}-\S+Z +Answered +True/);
  await clad("tt delete --name beat");
});

test("a function that relays the router's error, with its headers, runs once for each tick", async () => {
  const { calls, code } = await recorder();
  const relaying = `${code}
    const record = module.exports;
    module.exports = async (context) => {
      await record(context);
      const relayed = await fetch("${summary.router}/no-such-route");
      return { status: relayed.status, headers: Object.fromEntries(relayed.headers), body: await relayed.text() };
    };`;
  await cluster.deploy(namespace, "relaying", relaying);
  await clad("tt create --name relaying --function relaying --cron", "@every 1s");
  await moreThan(calls, 2);
  expect(new Set(secondsOf(calls)).size).toBe(calls.length);
  expect(
    await cluster.waitForReason(TimeTriggers, { namespace, name: "relaying" }, "FunctionFailed", "Delivered"),
  ).toContain("404");
  await clad("tt delete --name relaying");
});

test("a timer says why it does not work, and works once that is fixed", async () => {
  const ref = { namespace, name: "mended" };
  await kube.create(TimeTriggers, {
    metadata: ref,
    spec: { cron: "61 * * * *", functionref: calling("late") },
  });
  expect(await cluster.waitForReason(TimeTriggers, ref, "InvalidCron")).toContain("Use 0 to 59");
  const { stderr } = await cluster.tryClad(`tt update -n ${namespace} --name mended --cron`, "* * * * * *");
  expect(stderr).toContain('Function "late" does not exist');
  await cluster.waitForReason(TimeTriggers, ref, "CronRegistered", "Scheduled");

  await cluster.deploy(namespace, "late", (await recorder(() => 503)).code);
  await cluster.waitForReason(TimeTriggers, ref, "CronRegistered");
  expect(await cluster.waitForReason(TimeTriggers, ref, "FunctionFailed", "Delivered")).toContain("503");
  await clad("tt delete --name mended");
});

test("timers follow the tenant set, and cannot call another tenant's function", async () => {
  const { calls, code } = await recorder();
  await cluster.deploy(namespace, "private", code);
  const name = "events-late";
  await kube.create(Namespaces, { metadata: { name } });
  const ref = { namespace: name, name: "early" };
  const spec = { cron: "@every 1s", functionref: calling("private"), subpath: `/../../${namespace}/private` };
  await kube.create(TimeTriggers, { metadata: ref, spec });
  expect(JSON.stringify((await kube.get(TimeTriggers, ref))!.status)).toContain("clad tenant enable");

  await cluster.clad(`tenant enable -n ${name}`);
  await cluster.waitForReason(TimeTriggers, ref, "Refused", "Delivered");
  expect(calls).toEqual([]);
  await cluster.clad(`tenant suspend -n ${name}`);
  await cluster.waitForReason(TimeTriggers, ref, "TenantSuspended");
  await cluster.dropTenant(name);
});

const service = (name: string, labels: Record<string, string>, home = namespace) =>
  kube.create(Services, { metadata: { namespace: home, name, labels }, spec: { clusterIP: "None" } });
const relabel = (name: string, labels: object) =>
  kube.patch(Services, { namespace, name }, { metadata: { labels } });

async function watcher(name: string) {
  const { calls, code } = await recorder<Stored>();
  await cluster.deploy(namespace, name, code);
  const events = () =>
    calls.map(({ headers, body }) => `${headers["x-kubernetes-event-type"]} ${body.metadata.name}`);
  return {
    calls,
    /** Waits until exactly these events have been delivered, and the checkpoint after them has been saved. */
    waitForEvents: async (...expected: string[]) => {
      await eventually(() => expect(events()).toEqual(expected));
      await eventually(async () => {
        const { position } = (await kube.get(WatchTriggers, { namespace, name }))!.status!;
        expect(Number(position!.resourceVersion)).toBeGreaterThanOrEqual(
          Number(calls.at(-1)!.body.metadata.resourceVersion),
        );
      });
      calls.length = 0;
    },
  };
}

test("a watch delivers the events of matching objects in its namespace in order, and resumes after a restart", async () => {
  const { calls, waitForEvents } = await watcher("watching");
  await service("first", { tier: "web" });
  await clad("watch create --name watching --function watching --type Service --labels tier=web");
  await eventually(() =>
    expect(calls[0]).toMatchObject({
      headers: { "x-kubernetes-object-type": "Service" },
      body: { kind: "Service" },
    }),
  );

  await service("foreign", { tier: "web" }, neighbour);
  await service("other", { tier: "db" });
  await service("second", { tier: "web" });
  await relabel("first", { owner: "me" });
  await waitForEvents("ADDED first", "ADDED second", "MODIFIED first");

  await withoutTriggers(cluster, async () => {
    await kube.delete(Services, { namespace, name: "second" });
    await relabel("other", { tier: "web" });
  });
  await waitForEvents("DELETED second", "ADDED other");
  await clad("watch delete --name watching");
});

function watchOf(name: string) {
  const spec = { namespace, type: "service", labelselector: { for: name }, functionref: calling(name) };
  return kube.create(WatchTriggers, { metadata: { namespace, name }, spec });
}

const setStatus = (name: string, status: object) =>
  kube.patch(WatchTriggers, { namespace, name }, { status }, { subresource: "status" });

test("a watch that Fission served replays nothing, and a restored watch ignores its restored checkpoint", async () => {
  const [inherited, restored] = [await watcher("inherited"), await watcher("restored")];
  const time = "2030-01-01T00:00:00Z";
  const conditions = [
    { type: "Subscribed", status: "True", reason: "Subscribed", message: "", lastTransitionTime: time },
  ];
  await withoutTriggers(cluster, async () => {
    for (const name of ["inherited", "restored"]) {
      await service(name, { for: name });
      await watchOf(name);
      await setStatus(name, { conditions });
    }
    await setStatus("restored", {
      position: { uid: "old", of: "Service for=restored", resourceVersion: "999999999", time },
    });
  });
  await restored.waitForEvents("ADDED restored");
  await cluster.waitForReason(WatchTriggers, { namespace, name: "inherited" }, "Subscribed");
  await kube.delete(Services, { namespace, name: "inherited" });
  await inherited.waitForEvents("DELETED inherited");
});

test("a watch whose history is gone delivers what has changed since, and nothing else", async () => {
  const labels = { for: "lost" };
  await service("changed", labels);
  const { resourceVersion, creationTimestamp } = (await service("unchanged", labels)).metadata;
  const time = timestamp(new Date(Date.parse(creationTimestamp!) + SECOND));
  await eventually(() => expect(Date.now()).toBeGreaterThan(Date.parse(time)));
  await relabel("changed", { owner: "me" });
  await service("new", labels);

  await withoutTriggers(cluster, async () => {
    const trigger = await watchOf("lost");
    await setStatus("lost", {
      position: { uid: trigger.metadata.uid, of: "Service for=lost", resourceVersion, time },
    });
    const watch = vi.spyOn(kube, "watch").mockImplementationOnce(async function* () {
      yield await Promise.reject(new ApiError(410, { message: "too old resource version" }));
    });
    const events: string[] = [];
    const source = watchSource(kube, {
      invoke({ headers, body }) {
        events.push(
          `${headers["X-Kubernetes-Event-Type"]} ${(JSON.parse(String(body)) as Stored).metadata.name}`,
        );
        const outcome = { result: "completed" as const, status: 200, headers: {}, body: Buffer.alloc(0) };
        return Promise.resolve({ outcome, wasStopped: false });
      },
    });
    const stop = linkedAbortController();
    const run = {
      trigger,
      target: refOf(trigger),
      log: silentLogger,
      signal: stop.signal,
      report: vi.fn(),
      recordOutcome: vi.fn(),
      recordDelivery: vi.fn(),
    };
    const running = Promise.allSettled([source.run(run)]);
    await eventually(() => expect(watch).toHaveBeenCalledTimes(2));
    stop.abort();
    await running;
    watch.mockRestore();
    expect(events).toEqual(["MODIFIED changed", "ADDED new"]);
  });
});

test("triggers that are written as specs apply, and the commands reject a bad schedule", async () => {
  const specdir = `--specdir ${files.dir}/trigger-specs`;
  await cluster.clad(`spec init ${specdir}`);
  await cluster.clad(`tt create --spec ${specdir} --name nightly --function ticked --cron @daily`);
  await cluster.clad(`watch create --spec ${specdir} --name jobs --function ticked --type job`);
  await cluster.clad(`mqt create --spec ${specdir} --name orders --function ticked --topic orders`);
  await clad(`spec apply --wait --validation=false ${specdir}`);
  expect(await clad("watch list")).toMatch(/jobs +job +- +ticked +- +True/);
  await clad("mqt update --name orders --nowait --maxretries 3 --metadata lagThreshold=5");
  expect(JSON.parse(await clad("mqt get --name orders -o json"))).toMatchObject({
    spec: {
      mqtkind: "keda",
      messageQueueType: "kafka",
      maxRetries: 3,
      maxReplicaCount: 100,
      metadata: { lagThreshold: "5" },
    },
  });

  expect((await cluster.tryClad("tt create --function ticked --cron @never")).stderr).toContain(
    "is not a valid schedule",
  );
  expect(await cluster.clad("tt show --round 2 --cron", "TZ=Asia/Tokyo 0 9 1 1 *")).toMatch(
    /^(\d{4}-01-01T00:00:00Z\n?){2}$/,
  );
});
