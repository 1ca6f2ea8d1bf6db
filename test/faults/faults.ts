/** Defines the faults. Each fault starts, lasts for `ms`, and is then undone. */

import { readFileSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Agent, request } from "undici";
import { expect } from "vitest";
import { COMPONENTS, type Component } from "../../src/api/names.ts";
import { MIB } from "../../src/base/streams.ts";
import { sleepOrAbort } from "../../src/base/time.ts";
import { eventually } from "../support/eventually.ts";
import type { InjectedError } from "./api-proxy.ts";
import type { SeededRandom } from "./random.ts";
import type { Harness } from "./harness.ts";
import type { Workload } from "./workload.ts";

export interface FaultContext {
  harness: Harness;
  workload: Workload;
  /**
   * A separate generator for choices that depend on timing, so that they do not change the order of faults.
   */
  random: SeededRandom;
  ms: number;
}

export interface Fault {
  name: string;
  kills?: Component;
  run(context: FaultContext): Promise<void>;
}

/** Kills a component, and waits until it is ready again. `meanwhile` runs once it has been restarted. */
export async function killComponent(
  { cluster, pidOf }: Harness,
  component: Component,
  meanwhile?: () => Promise<void>,
): Promise<void> {
  const restarts = async () =>
    (await cluster.pods("cladding", `svc=${component}`))[0]!.status!.containerStatuses![0]!.restartCount;
  const [pid, before] = [await pidOf(component), await restarts()];
  process.kill(pid, "SIGKILL");
  await eventually(async () => expect(await restarts()).toBeGreaterThan(before));
  await meanwhile?.();
  await pidOf(component);
}

const kill = (component: Component): Fault => ({
  name: `kill ${component}`,
  kills: component,
  run({ harness, workload }) {
    const killAndWait = () => killComponent(harness, component);
    // This cluster has one router, so warm requests fail while it is down. No other kill may fail one.
    return component === "router" ? workload.withoutRouter(killAndWait) : killAndWait();
  },
});

const skew = (component: Component): Fault => ({
  name: `skew the clock of ${component}`,
  run: (context) => sendSignals(context, component, "SIGUSR2", "SIGUSR2"),
});

async function sendSignals({ harness, ms }: FaultContext, component: Component, first: string, last: string) {
  const pid = await harness.pidOf(component);
  process.kill(pid, first);
  await sleepOrAbort(ms);
  process.kill(pid, last);
}

/**
 * Injects API errors for `ms`. It also closes the connections, because an open watch would never get the
 * error.
 */
async function injectApiErrors(
  { harness: { api }, ms }: FaultContext,
  pick: (isWatch: boolean) => InjectedError | undefined,
) {
  let injectedCount = 0;
  api.injectedError = (isWatch) => {
    const injectedError = pick(isWatch);
    if (injectedError) injectedCount++;
    return injectedError;
  };
  api.cut();
  await sleepOrAbort(ms);
  await eventually(() => expect(injectedCount).toBeGreaterThan(0));
  api.injectedError = () => undefined;
}

const answer = (status: number): Fault => ({
  name: `the API server answers ${status}`,
  run: (context) =>
    injectApiErrors(context, () =>
      context.random.chance(0.6)
        ? { status, afterExecuting: status === 500 && context.random.chance(0.5) }
        : undefined,
    ),
});

/**
 * Compacts etcd. The watch cache hides that from most watches, so the proxy also responds to them with 410
 * Gone.
 */
async function compact(context: FaultContext): Promise<void> {
  const { etcd, pki } = context.harness;
  const [ca, cert, key] = [pki.cert("etcd-ca"), pki.cert("etcd-client"), pki.key("etcd-client")].map((path) =>
    readFileSync(path),
  );
  const dispatcher = new Agent({ connect: { ca, cert, key } });
  const post = async (path: string, body: object) => {
    const response = await request(etcd + path, { method: "POST", body: JSON.stringify(body), dispatcher });
    const text = await response.body.text();
    expect(response.statusCode, text).toBe(200);
    return JSON.parse(text) as { header: { revision: string } };
  };
  const { revision } = (await post("/v3/maintenance/status", {})).header;
  await post("/v3/kv/compaction", { revision, physical: true });
  await dispatcher.close();
  await injectApiErrors({ ...context, ms: 1000 }, (isWatch) => (isWatch ? { status: 410 } : undefined));
}

async function fillDisk({ harness, workload, ms }: FaultContext): Promise<void> {
  const filler = join(harness.disk!, "ballast");
  await expect(writeFile(filler, Buffer.alloc(64 * MIB))).rejects.toMatchObject({ code: "ENOSPC" });
  await eventually(() => expect(workload.uploadOf(4 * MIB)).rejects.toThrow("507"));
  await sleepOrAbort(ms);
  await rm(filler);
}

export function faultsFor({ disk }: Harness): Fault[] {
  return [
    ...COMPONENTS.map(kill),
    ...(["router", "executor", "storagesvc", "tenantcontroller"] as const).map(skew),
    ...[403, 429, 500].map(answer),
    {
      name: "stall the watches",
      async run({ harness, ms }) {
        const resume = harness.api.stall();
        await sleepOrAbort(ms);
        resume();
      },
    },
    { name: "cut the watches", run: ({ harness }) => Promise.resolve(harness.api.cut()) },
    { name: "compact etcd", run: compact },
    { name: "stop storage", run: (context) => sendSignals(context, "storagesvc", "SIGSTOP", "SIGCONT") },
    ...(disk ? [{ name: "fill storage's disk", run: fillDisk }] : []),
  ];
}
