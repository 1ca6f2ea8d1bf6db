/** Measures how the number of routes affects throughput and the time to add a route. */

import { HttpTriggers } from "../../src/api/kinds.ts";
import { MINUTE, poll, SECOND, sleepOrAbort } from "../../src/base/time.ts";
import { inParallel, range, request } from "../../test/support/load.ts";
import type { PlatformConfig } from "../node/types.ts";
import { CLADDING, FISSION, type Scenario } from "../node/scenario.ts";
import { saturate } from "../node/loads.ts";
import { cpuSeconds, processesOf } from "../node/processes.ts";
import { TENANT } from "../node/platform.ts";
import { timed } from "../report.ts";

const RATE = "requests/s";
const CHANGE = "ms until a new route responds";
const [FEW, MANY] = [10, 10_000];

const nameOf = ({ name }: PlatformConfig, size: number) => `${name} with ${size}`;
const groupOf = (config: PlatformConfig) =>
  [FEW, MANY].map((size) => ({ ...config, name: nameOf(config, size), size }));
const ratioOf = (config: PlatformConfig, measure: string) => ({
  measure,
  of: nameOf(config, MANY),
  to: nameOf(config, FEW),
});

export const routes: Scenario = {
  summary: `throughput, and the time for a new route to respond, with ${MANY} routes compared with ${FEW}`,
  groups: [groupOf(CLADDING), groupOf(FISSION)],
  rounds: 7,
  targets: [
    { ...ratioOf(CLADDING, RATE), atLeast: 0.9 },
    { ...ratioOf(CLADDING, CHANGE), atMost: 2 },
    ratioOf(FISSION, RATE),
    ratioOf(FISSION, CHANGE),
  ],
  async prepare(platform) {
    const { size = FEW } = platform.config;
    await platform.environment(1);
    await platform.deployRunning("routed");
    const functionref = { type: "name", name: "routed" } as const;
    const add = (name: string) =>
      platform.cluster.route({ namespace: TENANT, name }, { functionref, relativeurl: `/${name}` });
    const waitForRoute = async (name: string) => {
      const isServed = async () => (await request(platform.router, `/${name}`)).status === 200;
      if (!(await poll(isServed, { timeoutMs: 10 * MINUTE, everyMs: 2 })))
        throw new Error(`/${name} does not respond`);
    };
    await inParallel(range(1, size), 16, (i) => add(`route-${i}`));
    await waitForRoute(`route-${size - 1}`);

    // Wait until the router is idle. After it starts to serve the routes, it still writes their conditions.
    const router = processesOf(await platform.controlPlanePods("svc=router"));
    const isIdle = async () => {
      const before = cpuSeconds(router);
      await sleepOrAbort(2 * SECOND);
      return cpuSeconds(router) - before < 0.05;
    };
    if (!(await poll(isIdle, { timeoutMs: 10 * MINUTE }))) throw new Error("the router did not become idle");

    let added = 0;
    return {
      async round() {
        const samples = [
          platform.sample(RATE, (await saturate(`${platform.router}/route-${size / 2}`)).perSecond),
        ];
        for (const name of range(0, 3).map(() => `new-${added++}`)) {
          await sleepOrAbort(300);
          samples.push(platform.sample(CHANGE, await timed(() => add(name).then(() => waitForRoute(name)))));
          await platform.cluster.kube.delete(HttpTriggers, { namespace: TENANT, name });
        }
        await poll(isIdle, { timeoutMs: MINUTE });
        return samples;
      },
    };
  },
};
