/** Times the tools with which an operator inspects a cluster, as the number of tenants grows. */

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { linkedAbortController, SECOND, sleepOrAbort } from "../src/base/time.ts";
import { functionReturning, type TestCluster } from "../test/support/cluster.ts";
import { CLAD } from "../test/support/commands.ts";
import { consoleApi } from "../test/support/console-api.ts";
import { inParallel, range } from "../test/support/load.ts";
import { Onboarding } from "./onboarding.ts";
import { median, rounded, timed, type Benchmark, type Row } from "./report.ts";
import { TENANT, withCluster } from "./setup.ts";

const SIZES = (process.env.BENCH_TENANTS ?? "100,1000").split(",").map(Number);
const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 3);

/** Starts `clad console`, and returns the times of the requests that its pages make. */
async function timeConsole({ env }: TestCluster): Promise<Record<string, number>> {
  const [node = "", ...args] = [...CLAD, "console"];
  const child = spawn(node, args, { env: { ...process.env, ...env }, stdio: ["ignore", "pipe", "ignore"] });
  try {
    const view = await consoleApi(
      String((await createInterface(child.stdout)[Symbol.asyncIterator]().next()).value),
    );
    return {
      "console, the first overview": await timed(() => view("overview")),
      "console, a search": await timed(() => view("search", { text: "tenant-9" })),
      "console, a page of tenants": await timed(() => view("tenants", { page: "1" })),
      "console, one tenant": await timed(() => view("tenant", { tenant: TENANT })),
    };
  } finally {
    child.kill();
  }
}

async function timeAll(cluster: TestCluster): Promise<Record<string, number>> {
  // An audit that finds a breach fails, and has done all of its work.
  const clad = (line: string) => timed(() => cluster.tryClad(line));
  const kubectl = (kinds: string) => timed(() => cluster.kubectl(`get -A -o name ${kinds}`));
  return {
    "Baseline: kubectl lists the tenants": await kubectl("fissiontenants"),
    "tenant list": await clad("tenant list"),
    doctor: await clad(`doctor -n ${TENANT}`),
    "tenant audit, one": await clad(`tenant audit -n ${TENANT}`),
    "Baseline: kubectl lists their objects": await kubectl(
      "fissiontenants,rolebindings,serviceaccounts,networkpolicies,secrets",
    ),
    "tenant audit, all": await clad("tenant audit"),
    ...(await timeConsole(cluster)),
  };
}

export const inspection: Benchmark = {
  summary: "tenant list, doctor, tenant audit and the console, with many tenants",
  run: (dir) =>
    withCluster(dir, async (cluster) => {
      const stop = linkedAbortController();
      const onboarding = new Onboarding(cluster.kube, stop.signal);
      await inParallel(range(0, 10), 8, (i) => cluster.deploy(TENANT, `f-${i}`, functionReturning("hi")));
      const rows = new Map<string, Row>();
      for (const [i, size] of SIZES.entries()) {
        await inParallel(range(SIZES[i - 1] ?? 1, size), 16, (n) =>
          onboarding.throughController(`tenant-${n}`),
        );
        await sleepOrAbort(10 * SECOND);
        const rounds: Record<string, number>[] = [];
        for (const _ of range(0, ROUNDS)) rounds.push(await timeAll(cluster));
        for (const action of Object.keys(rounds[0] ?? {})) {
          const ms = rounded(median(rounds.map((each) => each[action] ?? NaN)));
          rows.set(action, { action, ...rows.get(action), [`ms, ${size} tenants`]: ms });
        }
      }
      stop.abort();
      return [...rows.values()];
    }),
};
