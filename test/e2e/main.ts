/**
 * Runs the end-to-end tests. With E2E_IMAGE they use the cluster in KUBECONFIG. Otherwise they start their
 * own nodes.
 */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { delimiter, join } from "node:path";
import { messageOf } from "../../src/base/errors.ts";
import { SECOND } from "../../src/base/time.ts";
import { onPath } from "../../src/local/paths.ts";
import { scratch } from "../support/commands.ts";
import { inParallel } from "../support/load.ts";
import { findMinio } from "../support/minio.ts";
import { condaTools, HELM } from "../support/tools.ts";
import { writeImages } from "./images.ts";
import { findKubeRouter, isolated, nodePrograms, nodeVariables } from "./node/launch.ts";
import { parseArguments, type Suite } from "./suites.ts";

const VITEST = [
  process.execPath,
  "node_modules/vitest/vitest.mjs",
  "run",
  "--config",
  "test/e2e/vitest.config.ts",
];

/** How many clusters run at a time. */
const JOBS = Number(process.env.E2E_JOBS ?? 2);

const OWN_CLUSTER = {
  CLADDING_DISPOSABLE_CLUSTER: "true",
  E2E_IMAGE: "localhost/cladding:e2e",
  E2E_NEXT_TAG: "next",
  E2E_NODE_IMAGE: "localhost/node-env:e2e",
  E2E_PYTHON_IMAGE: "localhost/python-env:e2e",
};

async function runToSuccess([program = "", ...args]: string[], env: NodeJS.ProcessEnv): Promise<boolean> {
  const child = spawn(program, args, { stdio: "inherit", env: { ...process.env, ...env } });
  return (await once(child, "exit"))[0] === 0;
}

async function onGivenCluster(args: string[]): Promise<boolean> {
  if (!process.env.KUBECONFIG)
    throw new Error("With E2E_IMAGE, set KUBECONFIG to a cluster that can be thrown away.");
  const helm = (await onPath("helm")).length > 0 ? [] : [await condaTools([HELM])];
  const PATH = [...helm, process.env.PATH].join(delimiter);
  return runToSuccess([...VITEST, ...args], { PATH, E2E_SUITE: "install" });
}

async function onOwnNodes(args: string[]): Promise<boolean> {
  const { suites: wanted, forVitest } = parseArguments(args);
  const suites = wanted.filter(canRun);
  const bin = await nodePrograms("Or set KUBECONFIG and E2E_IMAGE to use another cluster.");
  const kubeRouter = await findKubeRouter();
  // Install MinIO now, because the tests have no network access.
  if (suites.includes("install")) await findMinio();

  const images = scratch();
  const failed: Suite[] = [];
  try {
    const imagesOf = await writeImages(images.dir, suites);
    await inParallel(suites, JOBS, async (suite) => {
      if (failed.length > 0 && forVitest.some((flag) => flag.startsWith("--bail"))) return;
      const [files, startedAt] = [scratch(), performance.now()];
      // The Fission install in the takeover suite has no NetworkPolicy.
      const env = {
        ...nodeVariables(files.dir, imagesOf(suite), bin, suite === "takeover" ? undefined : kubeRouter),
        ...OWN_CLUSTER,
        E2E_SUITE: suite,
      };
      if (await runToSuccess(isolated([...VITEST, ...forVitest]), env)) {
        console.error(
          `The suite ${suite} has passed in ${Math.round((performance.now() - startedAt) / SECOND)} s.`,
        );
        return files.remove();
      }
      failed.push(suite);
      console.error(`The suite ${suite} has failed. The nodes' logs are in ${join(files.dir, "logs")}`);
    });
  } finally {
    images.remove();
  }
  if (failed.length > 0) console.error(`Failed suites: ${failed.join(", ")}`);
  return failed.length === 0;
}

function canRun(suite: Suite): boolean {
  if (suite !== "stock-cli" || process.env.FISSION_CLI) return true;
  console.error("Skipping the suite stock-cli, since FISSION_CLI is not set.");
  return false;
}

try {
  const hasPassed = await (process.env.E2E_IMAGE ? onGivenCluster : onOwnNodes)(process.argv.slice(2));
  process.exitCode = hasPassed ? 0 : 1;
} catch (error) {
  console.error(`Error: ${messageOf(error)}`);
  process.exitCode = 1;
}
