/** Measures the memory and the pods of many warm functions, and the pods of idle tenants. */

import { linkedAbortController, MINUTE, SECOND, sleepOrAbort } from "../../src/base/time.ts";
import { Pods } from "../../src/kube/kinds.ts";
import { eventually } from "../../test/support/eventually.ts";
import { inParallel, range } from "../../test/support/load.ts";
import type { Platform } from "../node/platform.ts";
import { processesOf, pssMib, sandboxProcesses } from "../node/processes.ts";
import { CLADDING_DYNAMIC, FISSION_DYNAMIC, type Scenario } from "../node/scenario.ts";
import { Onboarding } from "../onboarding.ts";

const [MEMORY, PODS] = ["MiB in all", "pods"];
const TENANTS = range(0, 10).map((i) => `busy-${i}`);
const IDLE_TENANTS = range(0, 100).map((i) => `idle-${i}`);

/** The default of both CLIs. */
const POOL = 3;

const allPods = async ({ cluster }: Platform) => (await cluster.kube.list(Pods, {})).items;

export const density: Scenario = {
  summary: "the memory and pods of 10 tenants with 10 warm functions each, and the pods of 100 idle tenants",
  groups: [[CLADDING_DYNAMIC, FISSION_DYNAMIC]],
  rounds: 3,
  targets: [
    { measure: MEMORY, of: CLADDING_DYNAMIC.name, to: FISSION_DYNAMIC.name, atMost: 0.33 },
    { measure: PODS, of: CLADDING_DYNAMIC.name, to: FISSION_DYNAMIC.name, atMost: 0.2 },
  ],
  async prepare(platform) {
    const onboarding = new Onboarding(platform.cluster.kube, linkedAbortController().signal);
    if (platform.isCladding) await onboarding.prepare();
    const deployAndCall = async (namespace: string, name: string, idletimeout: number) => {
      const path = await platform.deploy({ namespace, name }, { idletimeout });
      await eventually(() => platform.call(path), 10 * MINUTE);
    };
    await inParallel(TENANTS, 2, async (namespace) => {
      await onboarding.throughController(namespace);
      await platform.ownEnvironment({ poolsize: POOL }, namespace);
      for (const i of range(0, 10)) await deployAndCall(namespace, `f-${i}`, 3600);
    });

    return {
      async round(previous) {
        await sleepOrAbort(previous.length === 0 ? MINUTE : 5 * SECOND);
        const pods = await allPods(platform);
        const parts = {
          "control plane": processesOf(await platform.controlPlanePods()),
          fetchers: processesOf(pods, /fetcher/),
          "shims and sandboxes": sandboxProcesses(),
        };
        return [
          platform.sample(MEMORY, pssMib([...processesOf(pods), ...sandboxProcesses()])),
          platform.sample(PODS, pods.length),
          ...Object.entries(parts).map(([part, pids]) => platform.sample(`MiB of ${part}`, pssMib(pids))),
        ];
      },
      // The timeout is short, so that the benchmark need not wait for half an hour.
      async finish() {
        if (!platform.isCladding) return [];
        await inParallel(IDLE_TENANTS, 4, async (namespace) => {
          await onboarding.throughController(namespace);
          await platform.ownEnvironment({ poolsize: POOL, idletimeout: 10 }, namespace);
          await deployAndCall(namespace, "f", 5);
        });
        await sleepOrAbort(MINUTE);
        const idle = (await allPods(platform)).filter(({ metadata }) =>
          IDLE_TENANTS.includes(metadata.namespace ?? ""),
        );
        return [
          platform.sample(`pods of ${IDLE_TENANTS.length} idle tenants`, idle.length),
          platform.sample("watches at that time", await platform.watches()),
        ];
      },
    };
  },
};
