import { range } from "../../test/support/load.ts";
import { againstFission, CLADDING, FISSION, type Contest } from "../node/scenario.ts";
import { TENANT } from "../node/platform.ts";
import { median, timed } from "../report.ts";

const WIDTH = 20;
const MEDIAN = "ms to the median answer";
const LAST = "ms to the last answer";

export const burst: Contest = {
  summary: `the first calls of ${WIDTH} functions at once, from a pool of as many`,
  heats: [[CLADDING, FISSION]],
  rounds: 3,
  targets: [MEDIAN, LAST].map((measure) => againstFission(measure, { atMost: 0.5 })),
  async prepare(side) {
    await side.environment(WIDTH);
    await side.settled(WIDTH);
    let round = 0;
    return {
      async round() {
        round++;
        const names = range(0, WIDTH).map((i) => `burst-${round}-${i}`);
        const paths = [];
        for (const name of names) paths.push(await side.deploy({ namespace: TENANT, name }));
        await side.settled(WIDTH);
        const times = await Promise.all(paths.map((path) => timed(() => side.call(path))));
        await side.remove(names);
        await side.settled(WIDTH);
        return [side.sample(MEDIAN, median(times)), side.sample(LAST, Math.max(...times))];
      },
    };
  },
};
