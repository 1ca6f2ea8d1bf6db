import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";
import { filesOf } from "./suites.ts";

/** The files tell one story, from the install to the uninstall, so they run in the order of their names. */
class ByName extends BaseSequencer {
  override sort(files: TestSpecification[]) {
    return Promise.resolve(files.toSorted((a, b) => a.moduleId.localeCompare(b.moduleId)));
  }
}

export default defineConfig({
  test: {
    include: filesOf(process.env.E2E_SUITE ?? "install"),
    globalSetup: process.env.E2E_OWN_NODE ? "test/e2e/node/start.ts" : [],
    fileParallelism: false,
    sequence: { sequencer: ByName },
    reporters: "verbose",
    testTimeout: 420_000,
    hookTimeout: 420_000,
  },
});
