/** Measures the memory of the control plane and of function pods. */

import { spawn } from "node:child_process";
import { MINUTE, SECOND, sleepOrAbort } from "../../src/base/time.ts";
import { scratch } from "../../test/support/commands.ts";
import { range } from "../../test/support/load.ts";
import { shippedNode } from "../../test/support/tools.ts";
import { againstFission, CLADDING, FISSION, type Scenario } from "../node/scenario.ts";
import { privateMib, processesOf, pssMib } from "../node/processes.ts";
import { TENANT } from "../node/platform.ts";

const CONTROL_PLANE = "MiB, idle control plane";
const COMPARABLE = "MiB, without the propagator and the state store";
const POD = "MiB added by a function pod";
const SIDECAR = "MiB, the pod's sidecar";
const SIDECAR_UNSHARED = "MiB of the sidecar that are not shared";
const ADDED_PODS = 10;

/**
 * Returns the unshared memory of a Node.js process with only an HTTP listener, which is the minimum for a
 * sidecar.
 */
async function minimalNodeMib(): Promise<number> {
  const program = 'require("http").createServer().listen(0, "127.0.0.1")';
  const files = scratch();
  const child = spawn(await shippedNode(), ["--optimize-for-size", files.file("bare.cjs", program)]);
  await sleepOrAbort(MINUTE / 2);
  const mib = privateMib([child.pid ?? 0]);
  child.kill();
  files.remove();
  return mib;
}

export const footprint: Scenario = {
  summary: "the memory of the idle control plane, and what a function pod adds",
  groups: [[CLADDING, FISSION]],
  rounds: 3,
  targets: [
    againstFission(CONTROL_PLANE, {}),
    againstFission(COMPARABLE, { atMost: 1 }),
    againstFission(POD, { atMost: 1 }),
  ],
  async prepare(platform) {
    await sleepOrAbort(MINUTE);
    const totalMib = async () =>
      pssMib(processesOf([...(await platform.controlPlanePods()), ...(await platform.cluster.pods(TENANT))]));
    const growTo = async (names: string[]) => {
      for (const name of names) await platform.deployRunning(name);
      await platform.waitUntilSettled(1);
      await sleepOrAbort(MINUTE / 2);
      return totalMib();
    };

    return {
      async round() {
        await sleepOrAbort(2 * SECOND);
        const pods = await platform.controlPlanePods();
        const parts = pods.map((pod) => {
          const component = pod.metadata.name.replace(/(-\w+){2}$/, "");
          return platform.sample(
            "MiB by component",
            pssMib(processesOf([pod])),
            `${platform.config.name} ${component}`,
          );
        });
        const comparable = pods.filter(({ metadata }) => !/^(propagator|statestore)-/.test(metadata.name));
        return [
          platform.sample(CONTROL_PLANE, pssMib(processesOf(pods))),
          platform.sample(COMPARABLE, pssMib(processesOf(comparable))),
          ...parts,
        ];
      },
      // The growth is measured from one pod on, because the first pod also loads the programs that all pods
      // share.
      async finish() {
        await platform.environment(1);
        const before = await growTo(["first"]);
        const after = await growTo(range(0, ADDED_PODS).map((i) => `added-${i}`));
        const sidecars = processesOf(await platform.cluster.pods(TENANT, "functionName"), /fetcher/);
        return [
          platform.sample(POD, (after - before) / ADDED_PODS),
          ...sidecars.map((pid) => platform.sample(SIDECAR, pssMib([pid]))),
          ...sidecars.map((pid) => platform.sample(SIDECAR_UNSHARED, privateMib([pid]))),
          ...(platform.isCladding
            ? [platform.sample(SIDECAR_UNSHARED, await minimalNodeMib(), "Node.js with only a listener")]
            : []),
        ];
      },
    };
  },
};
