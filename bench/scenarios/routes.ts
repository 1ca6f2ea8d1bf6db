import { HttpTriggers } from "../../src/api/kinds.ts";
import { MINUTE, poll, SECOND, sleepOrAbort } from "../../src/base/time.ts";
import { inParallel, range, request } from "../../test/support/load.ts";
import type { Entrant } from "../node/entrant.ts";
import { CLADDING, FISSION, type Contest } from "../node/scenario.ts";
import { saturate } from "../node/loads.ts";
import { cpuSeconds, processesOf } from "../node/processes.ts";
import { TENANT } from "../node/platform.ts";
import { timed } from "../report.ts";

const RATE = "requests/s";
const CHANGE = "ms until a new route answers";
const [FEW, MANY] = [10, 10_000];

const nameOf = ({ name }: Entrant, size: number) => `${name} with ${size}`;
const heatOf = (entrant: Entrant) =>
  [FEW, MANY].map((size) => ({ ...entrant, name: nameOf(entrant, size), size }));
const ratioOf = (entrant: Entrant, measure: string) => ({
  measure,
  of: nameOf(entrant, MANY),
  to: nameOf(entrant, FEW),
});

export const routes: Contest = {
  summary: `throughput, and the time for a new route to answer, with ${MANY} routes beside ${FEW}`,
  heats: [heatOf(CLADDING), heatOf(FISSION)],
  rounds: 7,
  targets: [
    { ...ratioOf(CLADDING, RATE), atLeast: 0.9 },
    { ...ratioOf(CLADDING, CHANGE), atMost: 2 },
    ratioOf(FISSION, RATE),
    ratioOf(FISSION, CHANGE),
  ],
  async prepare(side) {
    const { size = FEW } = side.entrant;
    await side.environment(1);
    await side.deployRunning("routed");
    const functionref = { type: "name", name: "routed" } as const;
    const add = (name: string) =>
      side.cluster.route({ namespace: TENANT, name }, { functionref, relativeurl: `/${name}` });
    const answers = async (name: string) => {
      const isServed = async () => (await request(side.router, `/${name}`)).status === 200;
      if (!(await poll(isServed, { timeoutMs: 10 * MINUTE, everyMs: 2 })))
        throw new Error(`/${name} does not answer`);
    };
    await inParallel(range(1, size), 16, (i) => add(`route-${i}`));
    await answers(`route-${size - 1}`);

    // The router writes conditions after it serves the routes, at first as fast as it can.
    const router = processesOf(await side.controlPlanePods("svc=router"));
    const isResting = async () => {
      const before = cpuSeconds(router);
      await sleepOrAbort(2 * SECOND);
      return cpuSeconds(router) - before < 0.05;
    };
    if (!(await poll(isResting, { timeoutMs: 10 * MINUTE })))
      throw new Error("the router does not come to rest");

    let added = 0;
    return {
      async round() {
        const samples = [side.sample(RATE, (await saturate(`${side.router}/route-${size / 2}`)).perSecond)];
        for (const name of range(0, 3).map(() => `new-${added++}`)) {
          await sleepOrAbort(300);
          samples.push(side.sample(CHANGE, await timed(() => add(name).then(() => answers(name)))));
          await side.cluster.kube.delete(HttpTriggers, { namespace: TENANT, name });
        }
        await poll(isResting, { timeoutMs: MINUTE });
        return samples;
      },
    };
  },
};
