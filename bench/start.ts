/** Measures the start-up time of the embedded cluster. */

import { SECOND } from "../src/base/time.ts";
import { startLocal, stopLocal } from "../test/support/cluster.ts";
import { request } from "../test/support/load.ts";
import { median, rounded, spread, timed, type Benchmark } from "./report.ts";
import { requireSuccess } from "./setup.ts";

const ROUNDS = 3;

async function secondsToServe(dir: string, downFlags: string): Promise<number> {
  try {
    const elapsed = await timed(async () => {
      const { router, examples } = await startLocal(dir);
      for (const url of examples) requireSuccess(await request(router, new URL(url).pathname));
    });
    return elapsed / SECOND;
  } finally {
    await stopLocal(dir, downFlags);
  }
}

export const start: Benchmark = {
  summary: "the time from `clad local up` until the examples respond, with the binaries cached",
  async run(dir) {
    // This run only fills the cache of binaries, and is not counted.
    await secondsToServe(dir, "--purge");
    const [fresh, again]: [number[], number[]] = [[], []];
    for (let i = 0; i < ROUNDS; i++) {
      fresh.push(await secondsToServe(dir, ""));
      again.push(await secondsToServe(dir, "--purge"));
    }
    return Object.entries({ empty: fresh, kept: again }).map(([state, samples]) => ({
      state,
      seconds: rounded(median(samples)),
      spread: spread(samples),
    }));
  },
};
