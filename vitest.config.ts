import { availableParallelism } from "node:os";
import { basename } from "node:path";
import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

/** The integration tests that `npm test` runs. It must stay under seven minutes on two cores. */
const CORE = [
  "admission",
  "async-calls",
  "cli",
  "controller",
  "crds",
  "executor",
  "fn-log",
  "init",
  "keys",
  "kube",
  "ledger",
  "node-runtime",
  "object-budgets",
  "owned-routes",
  "propagation-scenarios",
  "protected-routes",
  "publishing",
  "rights",
  "router",
  "runtime-servers",
  "quickstart",
  "state-store",
  "tenants",
  "triggers",
  "variables-request",
].map((name) => `test/integration/${name}.test.ts`);

/** The longest files start first, so that none runs on alone at the end. test-results/ has the times of the last run. */
const LONGEST = [
  "faults",
  "restore",
  "local",
  "package",
  "takeover-check",
  "churn",
  "keys-rotation",
  "takeover-controller",
  "upgrade",
  "cli",
  "builds",
  "executor",
  "deployments",
  "triggers",
  "tenants",
].map((name) => `${name}.test.ts`);

class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const rank = ({ moduleId, project }: TestSpecification) => {
      if (project.name === "unit") return LONGEST.length + 1;
      return LONGEST.includes(basename(moduleId)) ? LONGEST.indexOf(basename(moduleId)) : LONGEST.length;
    };
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b));
  }
}

// Here, so that the global setup has it as well as the tests.
process.env.CLADDING_DISPOSABLE_CLUSTER ??= "true";

const onCluster = { testTimeout: 300_000, hookTimeout: 600_000 };

export default defineConfig({
  test: {
    globalSetup: "test/support/shared-clusters.ts",
    // More than the cores, since integration tests wait for half of their time. Each worker may run a cluster of 1 GiB.
    maxWorkers: Math.min(availableParallelism() + 1, 6),
    sequence: { sequencer: LongestFirst },
    reporters: ["default", ["json", { outputFile: "test-results/test.json" }]],
    projects: [
      {
        test: {
          name: "unit",
          include: ["src/**/*.test.ts", "scripts/**/*.test.ts", "test/fuzz/*.test.ts"],
          testTimeout: 60_000,
        },
      },
      { test: { name: "core", include: CORE, ...onCluster } },
      {
        test: { name: "slow", include: ["test/{integration,faults}/*.test.ts"], exclude: CORE, ...onCluster },
      },
    ],
  },
});
