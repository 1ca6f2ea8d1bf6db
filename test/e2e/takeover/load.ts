/** Starts the load generator's pod, and controls it from the test. */

import { expect } from "vitest";
import { Pods } from "../../../src/kube/kinds.ts";
import { eventually } from "../../support/eventually.ts";
import { request } from "../../support/load.ts";
import { cluster } from "../fixtures.ts";
import { CONTROL_PORT, WORK, type LoadPlan, type LoadReport, type PhaseResults } from "./load-plan.ts";
import { LOAD_IMAGE } from "./objects.ts";

const ref = { namespace: "load", name: "load" };

/** The client for `load-program.ts`. */
export class Load {
  readonly #origin: string;
  #phase = "start";

  private constructor(origin: string) {
    this.#origin = origin;
  }

  static async start(plan: LoadPlan): Promise<Load> {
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

  async #request(target: string) {
    return JSON.parse((await request(this.#origin, target)).text) as { report: LoadReport; working: number };
  }

  async report(): Promise<LoadReport> {
    return (await this.#request("/")).report;
  }

  /** Starts a phase, under whose name results are counted from now on. It also ends a pause. */
  async enter(phase: string, { warmOnly = false } = {}): Promise<void> {
    this.#phase = phase;
    await this.#request(`/enter?phase=${encodeURIComponent(phase)}&warmOnly=${warmOnly}`);
  }

  /** Stops starting new work, and waits until the work in progress has ended. */
  async pause(): Promise<void> {
    await eventually(async () => expect((await this.#request("/pause")).working).toBe(0), 400_000);
  }

  async results(): Promise<PhaseResults> {
    return (await this.report())[this.#phase]!;
  }

  /** Waits until each kind of work has succeeded `times` more times. */
  async progress(times: number): Promise<PhaseResults> {
    const before = await this.results();
    return eventually(async () => {
      const now = await this.results();
      const behind = WORK.filter((work) => now.succeeded[work] < before.succeeded[work] + times);
      expect(behind, now.failures.join("\n")).toEqual([]);
      return now;
    }, 400_000);
  }
}

export function printCounts(report: LoadReport): void {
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
