/** Configures Vitest for one end-to-end suite. */

import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";
import { filesOf, type Suite } from "./suites.ts";

/** Runs files in name order, because each file of the `install` suite depends on the earlier files. */
class ByName extends BaseSequencer {
  override sort(files: TestSpecification[]) {
    return Promise.resolve(files.toSorted((a, b) => a.moduleId.localeCompare(b.moduleId)));
  }
}

const suite = process.env.E2E_SUITE as Suite;

export default defineConfig({
  test: {
    include: filesOf(suite),
    globalSetup: process.env.E2E_OWN_NODE ? "test/e2e/node/start.ts" : [],
    fileParallelism: false,
    sequence: { sequencer: ByName },
    reporters: ["verbose", ["json", { outputFile: `test-results/e2e-${suite}.json` }]],
    testTimeout: 420_000,
    hookTimeout: 420_000,
  },
});
