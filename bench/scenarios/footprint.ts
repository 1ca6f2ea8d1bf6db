import { spawn } from "node:child_process";
import { MINUTE, SECOND, sleepOrAbort } from "../../src/base/time.ts";
import { scratch } from "../../test/support/commands.ts";
import { range } from "../../test/support/load.ts";
import { shippedNode } from "../../test/support/tools.ts";
import { againstFission, CLADDING, FISSION, type Contest } from "../node/scenario.ts";
import { privateMib, processesOf, pssMib } from "../node/processes.ts";
import { TENANT } from "../node/platform.ts";

const CONTROL_PLANE = "MiB, idle control plane";
const POD = "MiB added by a function pod";
const SIDECAR = "MiB, its sidecar";
const SIDECAR_ALONE = "MiB of the sidecar that are not shared";
const ADDED_PODS = 10;

/** The least that a sidecar on Node.js can be: a listener and nothing else. */
async function bareNode(): Promise<number> {
  const program = 'require("http").createServer().listen(0, "127.0.0.1")';
  const files = scratch();
  const child = spawn(await shippedNode(), ["--optimize-for-size", files.file("bare.cjs", program)]);
  await sleepOrAbort(MINUTE / 2);
  const mib = privateMib([child.pid ?? 0]);
  child.kill();
  files.remove();
  return mib;
}

export const footprint: Contest = {
  summary: "the memory of the idle control plane, and what a function pod adds",
  heats: [[CLADDING, FISSION]],
  rounds: 3,
  targets: [againstFission(CONTROL_PLANE, { atMost: 1 }), againstFission(POD, { atMost: 1 })],
  async prepare(side) {
    await sleepOrAbort(MINUTE);
    const everything = async () =>
      pssMib(processesOf([...(await side.controlPlanePods()), ...(await side.cluster.pods(TENANT))]));
    const growTo = async (names: string[]) => {
      for (const name of names) await side.deployRunning(name);
      await side.settled(1);
      await sleepOrAbort(MINUTE / 2);
      return everything();
    };

    return {
      async round() {
        await sleepOrAbort(2 * SECOND);
        const pods = await side.controlPlanePods();
        const parts = pods.map((pod) => {
          const component = pod.metadata.name.replace(/(-\w+){2}$/, "");
          return side.sample(
            "MiB by component",
            pssMib(processesOf([pod])),
            `${side.entrant.name} ${component}`,
          );
        });
        return [side.sample(CONTROL_PLANE, pssMib(processesOf(pods))), ...parts];
      },
      // From one pod on, since the first also pays for the programs that all of them share.
      async finish() {
        await side.environment(1);
        const before = await growTo(["first"]);
        const after = await growTo(range(0, ADDED_PODS).map((i) => `added-${i}`));
        const sidecars = processesOf(await side.cluster.pods(TENANT, "functionName"), /fetcher/);
        return [
          side.sample(POD, (after - before) / ADDED_PODS),
          ...sidecars.map((pid) => side.sample(SIDECAR, pssMib([pid]))),
          ...sidecars.map((pid) => side.sample(SIDECAR_ALONE, privateMib([pid]))),
          ...(side.isOurs
            ? [side.sample(SIDECAR_ALONE, await bareNode(), "Node.js with only a listener")]
            : []),
        ];
      },
    };
  },
};
