/** Measures the time from saving a file to the function's new response, with `clad dev` and with `clad fn update`. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { MINUTE, poll, SECOND, sleepOrAbort } from "../src/base/time.ts";
import { functionReturning, type TestCluster } from "../test/support/cluster.ts";
import { CLAD, ROOT, succeed, words } from "../test/support/commands.ts";
import { median, percentile, rounded, timed, type Benchmark, type Row } from "./report.ts";
import { requireSuccess, TENANT, withCluster } from "./setup.ts";

const SAVES = Number(process.env.BENCH_ROUNDS ?? 15);

/** The pause between one version's first response and the next save. Without a pause, the pool runs empty. */
const PAUSES = { "2 s": 2 * SECOND, none: 0 };

/** Each app's imports besides Hono, and an expression that keeps them in the bundle. */
const APPS = {
  Hono: { imports: "", uses: "null" },
  "Hono, zod, S3 client": {
    imports: 'import { z } from "zod"; import { S3Client } from "@aws-sdk/client-s3";',
    uses: 'z.string().parse(typeof new S3Client({ region: "us-east-1" }))',
  },
};

const honoApp = ({ imports, uses }: (typeof APPS)["Hono"], version: string) => `
import { Hono } from "hono";
${imports}
const version: string = "${version}";
export default new Hono().get("/", (c) => c.text(version)).get("/other", (c) => c.json(${uses}));
`;

/** Saves as most editors do: it writes a temporary file, and renames that. */
function save(file: string, text: string): void {
  writeFileSync(`${file}.tmp`, text);
  renameSync(`${file}.tmp`, file);
}

async function waitForVersion(cluster: TestCluster, name: string, version: string): Promise<void> {
  const isServed = async () => {
    const response = await cluster.call(`/${name}`);
    // Once the first version serves, no request may fail.
    if (version !== "first") requireSuccess(response);
    return response.text === version;
  };
  if (!(await poll(isServed, { timeoutMs: 2 * MINUTE, everyMs: 10 })))
    throw new Error(`${name} does not serve the version "${version}"`);
}

/** Returns one row for each pause. `deploy` saves a version, and starts whatever deploys it. */
async function measure(cluster: TestCluster, name: string, deploy: (version: string) => unknown) {
  await waitForVersion(cluster, name, "first");
  const rows = [];
  for (const [pause, pauseMs] of Object.entries(PAUSES)) {
    await sleepOrAbort(5 * SECOND);
    const samples: number[] = [];
    while (samples.length < SAVES) {
      const version = `${pause} ${samples.length}`;
      let deploying: unknown;
      samples.push(
        await timed(() => {
          deploying = deploy(version);
          return waitForVersion(cluster, name, version);
        }),
      );
      await Promise.all([deploying, sleepOrAbort(pauseMs)]);
    }
    rows.push({ pause, "p50, ms": rounded(median(samples)), "p90, ms": rounded(percentile(samples, 0.9)) });
  }
  await cluster.clad(`fn delete -n ${TENANT} --name ${name}`);
  return rows;
}

async function withFnUpdate(cluster: TestCluster, dir: string): Promise<Row[]> {
  const file = join(dir, "plain.js");
  const run = (command: string, version: string) => {
    save(file, functionReturning(version));
    return cluster.clad(`fn ${command} -n ${TENANT} --name plain --code`, file);
  };
  await run("create --env built-in --prefix /plain", "first");
  const rows = await measure(cluster, "plain", (version) => run("update", version));
  return rows.map((row) => ({ command: "fn update", app: "plain JavaScript", ...row }));
}

async function withDev(cluster: TestCluster, cwd: string, usesSpecs: boolean, app: keyof typeof APPS) {
  const name = `dev-${Object.keys(APPS).indexOf(app)}${usesSpecs ? "-specs" : ""}`;
  const saveVersion = (version: string) => save(join(cwd, "app.ts"), honoApp(APPS[app], version));
  saveVersion("first");
  const flags = `--name ${name} --env built-in --code app.ts --prefix /${name}`;
  const specdir = `--specdir ${name}`;
  if (usesSpecs)
    for (const line of [`spec init ${specdir}`, `fn create --spec ${specdir} ${flags}`])
      await succeed([...CLAD, ...words(line)], { cwd });

  const [node = "", ...args] = [...CLAD, ...words(`dev -n ${TENANT} ${usesSpecs ? specdir : flags}`)];
  const dev = spawn(node, args, { cwd, env: { ...process.env, ...cluster.env }, stdio: "ignore" });
  const ended = once(dev, "exit");
  try {
    const rows = await measure(cluster, name, saveVersion);
    return rows.map((row) => ({ command: usesSpecs ? "dev with specs" : "dev --code", app, ...row }));
  } finally {
    dev.kill();
    await ended;
  }
}

export const dev: Benchmark = {
  summary: "the time from a save to the new response with clad dev, compared with clad fn update",
  run: (dir) =>
    withCluster(dir, async (cluster) => {
      const project = join(dirname(dir), "project");
      mkdirSync(project);
      symlinkSync(join(ROOT, "node_modules"), join(project, "node_modules"));
      writeFileSync(join(project, "package.json"), "{}");
      await cluster.clad(`env delete -n ${TENANT} --name node`);
      await cluster.clad(`env create -n ${TENANT} --name built-in --runtime node`);

      const rows = await withFnUpdate(cluster, project);
      for (const usesSpecs of [false, true])
        for (const app of Object.keys(APPS) as (keyof typeof APPS)[])
          rows.push(...(await withDev(cluster, project, usesSpecs, app)));
      const baselineOf = ({ pause }: Row) => Number(rows.find((row) => row.pause === pause)?.["p50, ms"]);
      return rows.map((row) => ({
        ...row,
        "times fn update": rounded(Number(row["p50, ms"]) / baselineOf(row)),
      }));
    }),
};
