/** Each fault begins, lasts for `ms`, and is taken back. */
import { readFileSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Agent, request } from "undici";
import { expect } from "vitest";
import { COMPONENTS, type Component } from "../../src/api/names.ts";
import { MIB } from "../../src/base/streams.ts";
import { sleepOrAbort } from "../../src/base/time.ts";
import { eventually } from "../support/eventually.ts";
import type { Refusal } from "./api-proxy.ts";
import type { Dice } from "./random.ts";
import type { Stage } from "./harness.ts";
import type { Workload } from "./workload.ts";

export interface Scene {
  stage: Stage;
  workload: Workload;
  /** For what depends on timing, so that it does not change which fault comes next. */
  dice: Dice;
  ms: number;
}

export interface Fault {
  name: string;
  kills?: Component;
  run(scene: Scene): Promise<void>;
}

const kill = (component: Component): Fault => ({
  name: `kill ${component}`,
  kills: component,
  async run({ stage: { cluster, pidOf }, workload }) {
    const restarts = async () =>
      (await cluster.pods("cladding", `svc=${component}`))[0]!.status!.containerStatuses![0]!.restartCount;
    const [pid, before] = [await pidOf(component), await restarts()];
    const killAndWait = async () => {
      process.kill(pid, "SIGKILL");
      await eventually(async () => expect(await restarts()).toBeGreaterThan(before));
      await pidOf(component);
    };
    // There is one router here. Nothing else may cost a warm call.
    await (component === "router" ? workload.withoutRouter(killAndWait) : killAndWait());
  },
});

const skew = (component: Component): Fault => ({
  name: `skew the clock of ${component}`,
  run: (scene) => signalled(scene, component, "SIGUSR2", "SIGUSR2"),
});

async function signalled({ stage, ms }: Scene, component: Component, first: string, last: string) {
  const pid = await stage.pidOf(component);
  process.kill(pid, first);
  await sleepOrAbort(ms);
  process.kill(pid, last);
}

/** The connections are cut too, or no watch would meet the refusal. */
async function refusing({ stage: { api }, ms }: Scene, pick: (isWatch: boolean) => Refusal | undefined) {
  let refused = 0;
  api.refusal = (isWatch) => {
    const refusal = pick(isWatch);
    if (refusal) refused++;
    return refusal;
  };
  api.cut();
  await sleepOrAbort(ms);
  await eventually(() => expect(refused).toBeGreaterThan(0));
  api.refusal = () => undefined;
}

const answer = (status: number): Fault => ({
  name: `the API server answers ${status}`,
  run: (scene) =>
    refusing(scene, () =>
      scene.dice.chance(0.6) ? { status, afterwards: status === 500 && scene.dice.chance(0.5) } : undefined,
    ),
});

/** The API server's cache would hide it from most watches, so they are also told what one that is behind would be. */
async function compact(scene: Scene): Promise<void> {
  const { etcd, pki } = scene.stage;
  const [ca, cert, key] = [pki.cert("etcd-ca"), pki.cert("etcd-client"), pki.key("etcd-client")].map((path) =>
    readFileSync(path),
  );
  const dispatcher = new Agent({ connect: { ca, cert, key } });
  const post = async (path: string, body: object) => {
    const answer = await request(etcd + path, { method: "POST", body: JSON.stringify(body), dispatcher });
    const text = await answer.body.text();
    expect(answer.statusCode, text).toBe(200);
    return JSON.parse(text) as { header: { revision: string } };
  };
  const { revision } = (await post("/v3/maintenance/status", {})).header;
  await post("/v3/kv/compaction", { revision, physical: true });
  await dispatcher.close();
  await refusing({ ...scene, ms: 1000 }, (isWatch) => (isWatch ? { status: 410 } : undefined));
}

async function fillDisk({ stage, workload, ms }: Scene): Promise<void> {
  const ballast = join(stage.disk!, "ballast");
  await expect(writeFile(ballast, Buffer.alloc(64 * MIB))).rejects.toMatchObject({ code: "ENOSPC" });
  await eventually(() => expect(workload.uploadOf(4 * MIB)).rejects.toThrow("507"));
  await sleepOrAbort(ms);
  await rm(ballast);
}

export function faultsFor({ disk }: Stage): Fault[] {
  return [
    ...COMPONENTS.map(kill),
    ...(["router", "executor", "storagesvc", "tenantcontroller"] as const).map(skew),
    ...[403, 429, 500].map(answer),
    {
      name: "stall the watches",
      async run({ stage, ms }) {
        const resume = stage.api.stall();
        await sleepOrAbort(ms);
        resume();
      },
    },
    { name: "cut the watches", run: ({ stage }) => Promise.resolve(stage.api.cut()) },
    { name: "compact etcd", run: compact },
    { name: "stop storage", run: (scene) => signalled(scene, "storagesvc", "SIGSTOP", "SIGCONT") },
    ...(disk ? [{ name: "fill storage's disk", run: fillDisk }] : []),
  ];
}
