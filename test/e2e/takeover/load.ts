/** Starts the load generator's pod, and controls it from the test. */

import { expect } from "vitest";
import { Pods } from "../../../src/kube/kinds.ts";
import { eventually } from "../../support/eventually.ts";
import { request } from "../../support/load.ts";
import { cluster } from "../fixtures.ts";
import { CONTROL_PORT, WORK, type Plan, type Report, type Tally } from "./load-plan.ts";
import { LOAD_IMAGE } from "./objects.ts";

const ref = { namespace: "load", name: "load" };

/** The client for `load-program.ts`. */
export class Load {
  readonly #origin: string;
  #phase = "start";

  private constructor(origin: string) {
    this.#origin = origin;
  }

  static async start(plan: Plan): Promise<Load> {
    await cluster.kubectl("create namespace load");
    const resources = "functions,packages,httptriggers,environments".replace(/\w+/g, "$&.fission.io");
    await cluster.kubectl(`create clusterrole load --verb get,create,patch,delete --resource ${resources}`);
    await cluster.kubectl("create clusterrolebinding load --clusterrole load --serviceaccount load:default");
    const containers = [
      { name: "load", image: LOAD_IMAGE, env: [{ name: "PLAN", value: JSON.stringify(plan) }] },
    ];
    await eventually(() =>
      cluster.kube.create(Pods, { metadata: ref, spec: { containers, restartPolicy: "Never" } }),
    );
    return eventually(async () => {
      const load = new Load(`http://${(await cluster.kube.get(Pods, ref))!.status!.podIP!}:${CONTROL_PORT}`);
      await load.report();
      return load;
    });
  }

  async #ask(target: string) {
    return JSON.parse((await request(this.#origin, target)).text) as { report: Report; working: number };
  }

  async report(): Promise<Report> {
    return (await this.#ask("/")).report;
  }

  /** Starts a phase, under whose name results are counted from now on. It also ends a pause. */
  async enter(phase: string, { warmOnly = false } = {}): Promise<void> {
    this.#phase = phase;
    await this.#ask(`/enter?phase=${encodeURIComponent(phase)}&warmOnly=${warmOnly}`);
  }

  /** Stops starting new work, and waits until the work in progress has ended. */
  async pause(): Promise<void> {
    await eventually(async () => expect((await this.#ask("/pause")).working).toBe(0), 400_000);
  }

  async tally(): Promise<Tally> {
    return (await this.report())[this.#phase]!;
  }

  /** Waits until each kind of work has succeeded `times` more times. */
  async progress(times: number): Promise<Tally> {
    const before = await this.tally();
    return eventually(async () => {
      const now = await this.tally();
      const behind = WORK.filter((work) => now.succeeded[work] < before.succeeded[work] + times);
      expect(behind, now.failures.join("\n")).toEqual([]);
      return now;
    }, 400_000);
  }
}

export function printCounts(report: Report): void {
  const rows = Object.entries(report).map(([phase, { succeeded, failed, resets, slowestMs }]) => [
    phase,
    { ...succeeded, failed, "resets on reuse": resets.length, "slowest warm call, ms": slowestMs },
  ]);
  console.table(Object.fromEntries(rows));
  for (const [phase, { failures, resets, slow }] of Object.entries(report)) {
    const lines = [
      ...failures,
      ...resets.map((reset) => `${reset}: reset on reuse`),
      ...slow.map(({ description }) => description),
    ];
    if (lines.length > 0) console.log(`${phase}:\n${lines.join("\n")}`);
  }
}
