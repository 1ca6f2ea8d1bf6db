/** Compares cold starts and warm calls when each platform runs its own Node.js runtime. Cladding then packs its pods. */

import { randomBytes } from "node:crypto";
import type { Archive, Fn } from "../../src/api/kinds.ts";
import { SECOND, sleepOrAbort } from "../../src/base/time.ts";
import { fromZip, literal, zipOf } from "../../test/e2e/takeover/objects.ts";
import { eventually } from "../../test/support/eventually.ts";
import { saturate } from "../node/loads.ts";
import { CODE, RESPONSE_BODY, TENANT, type Platform } from "../node/platform.ts";
import { cpuSeconds, processesOf } from "../node/processes.ts";
import { againstFission, CLADDING, FISSION, type Scenario } from "../node/scenario.ts";
import { timed } from "../report.ts";

const LITERAL = "ms, literal code";
const [FIRST, CACHED] = ["ms, 5 MB archive, first time", "ms, 5 MB archive, again"];
const [BY_ROUTER, BY_BOTH] = [
  "calls per CPU-second of the router",
  "calls per CPU-second of router and function",
];
const POOL = 3;

/** Fission's runtime takes no Fetch handler. */
const codeFor = ({ isCladding }: Platform) =>
  isCladding ? `export default { fetch: () => new Response("${RESPONSE_BODY}") };` : CODE;

/** With a running pod, Cladding's pool has no pods of its own, so only that one is left. */
const settle = (platform: Platform) => platform.waitUntilSettled(platform.isCladding ? 0 : POOL);

async function startFirstFunction(platform: Platform): Promise<string> {
  await platform.ownEnvironment({ poolsize: POOL });
  const spec = { requestsPerPod: 1000, concurrency: 1 };
  const path = await platform.deploy(
    { namespace: TENANT, name: "running" },
    spec,
    literal(codeFor(platform)),
  );
  await eventually(() => platform.call(path));
  await settle(platform);
  return path;
}

export const packedCold: Scenario = {
  summary: "the first call of a function in a running packed pod, compared with Fission's own runtime",
  groups: [[CLADDING, FISSION]],
  rounds: 20,
  targets: [
    ...[0.5, 0.95].map((share) => againstFission(LITERAL, { share, atMost: 0.2 })),
    againstFission(FIRST, { atMost: 0.5 }),
    againstFission(CACHED, { atMost: 0.25 }),
  ],
  async prepare(platform) {
    await startFirstFunction(platform);
    const firstCall = async (name: string, code: Archive, spec?: Partial<Fn["spec"]>) => {
      const path = await platform.deploy({ namespace: TENANT, name }, spec, code);
      await settle(platform);
      return timed(() => platform.call(path));
    };
    const fromArchive = (name: string, archive: Archive) =>
      firstCall(name, archive, fromZip({ namespace: TENANT, name }));
    let round = 0;
    return {
      async round() {
        const names = ["literal", "first", "again"].map((kind) => `${kind}-${round}`) as [
          string,
          string,
          string,
        ];
        // Each round has other code, which no pod has yet.
        const code = `${CODE} // ${++round}`;
        const archive = await platform.store(await zipOf(code, randomBytes(5e6)));
        const samples = [
          platform.sample(LITERAL, await firstCall(names[0], literal(code))),
          platform.sample(FIRST, await fromArchive(names[1], archive)),
          platform.sample(CACHED, await fromArchive(names[2], archive)),
        ];
        await platform.remove(names);
        await settle(platform);
        return samples;
      },
    };
  },
};

export const packedWarm: Scenario = {
  summary: "calls of a Fetch handler in a packed pod, compared with a function on Fission's own runtime",
  groups: [[CLADDING, FISSION]],
  rounds: 7,
  targets: [
    againstFission("calls/s", {}),
    againstFission(BY_ROUTER, { atLeast: 3.5 }),
    againstFission(BY_BOTH, { atLeast: 3 }),
  ],
  async prepare(platform) {
    const url = platform.router + (await startFirstFunction(platform));
    const router = processesOf(await platform.controlPlanePods("svc=router"));
    const pod = processesOf(await platform.cluster.pods(TENANT, "managed=false"));
    await saturate(url);
    return {
      async round() {
        await sleepOrAbort(SECOND);
        const before = cpuSeconds([...router, ...pod]);
        const { requests, perSecond, perCpuSecond } = await saturate(url, router);
        const values = {
          "calls/s": perSecond,
          [BY_ROUTER]: perCpuSecond,
          [BY_BOTH]: requests / (cpuSeconds([...router, ...pod]) - before),
        };
        return Object.entries(values).map(([measure, value]) => platform.sample(measure, value));
      },
    };
  },
};
