import { afterAll, beforeAll, expect, test } from "vitest";
import { TimeTriggers, WatchTriggers } from "../../src/api/kinds.ts";
import { SECOND } from "../../src/base/time.ts";
import { Namespaces, Services } from "../../src/kube/kinds.ts";
import type { Stored } from "../../src/kube/objects.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";
import { recorder, withoutTriggers, type Recorded } from "../support/recorder.ts";

const { kube } = cluster;
const [namespace, neighbour] = ["events", "events-other"];
const clad = (line: string, ...more: string[]) => cluster.clad(`-n ${namespace} ${line}`, ...more);
const calling = (name: string) => ({ type: "name", name }) as const;

beforeAll(async () => {
  await Promise.all([namespace, neighbour].map((name) => cluster.tenant(name)));
  await cluster.environment(namespace);
});
afterAll(() => Promise.all([namespace, neighbour].map((name) => cluster.dropTenant(name))));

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

  await cluster.reason(TimeTriggers, { namespace, name: "beat" }, "Answered", "Delivered");
  expect(await clad("tt list")).toMatch(/beat +@every 1s +ticked +\d{4}-\S+Z +Answered +True/);
  await clad("tt delete --name beat");
});

test("a timer says why it does not work, and works once that is mended", async () => {
  const ref = { namespace, name: "mended" };
  await kube.create(TimeTriggers, {
    metadata: ref,
    spec: { cron: "61 * * * *", functionref: calling("late") },
  });
  expect(await cluster.reason(TimeTriggers, ref, "InvalidCron")).toContain("Use 0 to 59");
  const { stderr } = await cluster.tryClad(`tt update -n ${namespace} --name mended --cron`, "* * * * * *");
  expect(stderr).toContain('Function "late" does not exist');
  await cluster.reason(TimeTriggers, ref, "CronRegistered", "Scheduled");

  await cluster.deploy(namespace, "late", (await recorder(() => 503)).code);
  await cluster.reason(TimeTriggers, ref, "CronRegistered");
  expect(await cluster.reason(TimeTriggers, ref, "FunctionFailed", "Delivered")).toContain("503");
  await clad("tt delete --name mended");
});

test("timers follow the tenant set, and a tenant's reach no function of another's", async () => {
  const { calls, code } = await recorder();
  await cluster.deploy(namespace, "private", code);
  const name = "events-late";
  await kube.create(Namespaces, { metadata: { name } });
  const ref = { namespace: name, name: "early" };
  const spec = { cron: "@every 1s", functionref: calling("private"), subpath: `/../../${namespace}/private` };
  await kube.create(TimeTriggers, { metadata: ref, spec });
  expect(JSON.stringify((await kube.get(TimeTriggers, ref))!.status)).toContain("clad tenant enable");

  await cluster.clad(`tenant enable -n ${name}`);
  await cluster.reason(TimeTriggers, ref, "Refused", "Delivered");
  expect(calls).toEqual([]);
  await cluster.clad(`tenant suspend -n ${name}`);
  await cluster.reason(TimeTriggers, ref, "TenantSuspended");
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
    /** Waits for these and no others, and for the position to be saved behind them. */
    async hears(...expected: string[]) {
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

test("a watch hears of what has its labels in its own namespace, in order, and goes on where it was after a restart", async () => {
  const { calls, hears } = await watcher("watching");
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
  await hears("ADDED first", "ADDED second", "MODIFIED first");

  await withoutTriggers(cluster, async () => {
    await kube.delete(Services, { namespace, name: "second" });
    await relabel("other", { tier: "web" });
  });
  await hears("DELETED second", "ADDED other");
  await clad("watch delete --name watching");
});

test("a watch whose history is gone delivers what has changed, and one that Fission served replays nothing", async () => {
  const [lost, inherited] = [await watcher("lost"), await watcher("inherited")];
  const labelselector = { kept: "yes" };
  const create = (name: string) =>
    kube.create(WatchTriggers, {
      metadata: { namespace, name },
      spec: { namespace, type: "service", labelselector, functionref: calling(name) },
    });
  const setStatus = (name: string, status: object) =>
    kube.patch(WatchTriggers, { namespace, name }, { status }, { subresource: "status" });
  const { metadata } = await service("old", labelselector);

  await withoutTriggers(cluster, async () => {
    await create("lost");
    // Version 1 is older than anything that the API server remembers.
    const time = new Date(Date.parse(metadata.creationTimestamp!) + SECOND).toISOString();
    await setStatus("lost", { position: { of: "Service kept=yes", resourceVersion: "1", time } });
    await create("inherited");
    const subscribed = { type: "Subscribed", status: "True", reason: "Subscribed", message: "" };
    await setStatus("inherited", { conditions: [{ ...subscribed, lastTransitionTime: time }] });
  });
  await lost.hears("MODIFIED old");
  await cluster.reason(WatchTriggers, { namespace, name: "inherited" }, "Subscribed");
  await kube.delete(Services, { namespace, name: "old" });
  for (const { hears } of [lost, inherited]) await hears("DELETED old");
});

test("triggers that are written as specs apply, and the commands refuse a bad schedule", async () => {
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
    "is no schedule",
  );
  expect(await cluster.clad("tt show --round 2 --cron", "TZ=Asia/Tokyo 0 9 1 1 *")).toMatch(
    /^(\d{4}-01-01T00:00:00Z\n?){2}$/,
  );
});
