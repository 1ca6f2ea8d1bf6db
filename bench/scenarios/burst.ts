/** Measures many cold starts at the same time. */

import { range } from "../../test/support/load.ts";
import { againstFission, CLADDING, FISSION, type Scenario } from "../node/scenario.ts";
import { TENANT } from "../node/platform.ts";
import { median, timed } from "../report.ts";

const FUNCTIONS = 20;
const MEDIAN = "ms to the median response";
const LAST = "ms to the last response";

export const burst: Scenario = {
  summary: `the first calls of ${FUNCTIONS} functions at once, with a pool of the same size`,
  groups: [[CLADDING, FISSION]],
  rounds: 3,
  targets: [MEDIAN, LAST].map((measure) => againstFission(measure, { atMost: 0.5 })),
  async prepare(platform) {
    await platform.environment(FUNCTIONS);
    await platform.waitUntilSettled(FUNCTIONS);
    let round = 0;
    return {
      async round() {
        round++;
        const names = range(0, FUNCTIONS).map((i) => `burst-${round}-${i}`);
        const paths = [];
        for (const name of names) paths.push(await platform.deploy({ namespace: TENANT, name }));
        await platform.waitUntilSettled(FUNCTIONS);
        const times = await Promise.all(paths.map((path) => timed(() => platform.call(path))));
        await platform.remove(names);
        await platform.waitUntilSettled(FUNCTIONS);
        return [platform.sample(MEDIAN, median(times)), platform.sample(LAST, Math.max(...times))];
      },
    };
  },
};
