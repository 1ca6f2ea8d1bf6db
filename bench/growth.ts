/** Measures the onboarding time and the cost of each tenant as a cluster grows. */

import { join } from "node:path";
import { FissionTenants } from "../src/api/kinds.ts";
import { COMPONENTS } from "../src/api/names.ts";
import { linkedAbortController, SECOND, sleepOrAbort } from "../src/base/time.ts";
import { Secrets } from "../src/kube/kinds.ts";
import { clusterRef } from "../src/kube/objects.ts";
import {
  functionReturning,
  NODE_IMAGE,
  startLocal,
  stopLocal,
  TestCluster,
} from "../test/support/cluster.ts";
import { eventually } from "../test/support/eventually.ts";
import { inParallel, range } from "../test/support/load.ts";
import { auditLog, heapOf, metricsOf, namespacedWatches, writesIn } from "../test/support/observe.ts";
import { Onboarding } from "./onboarding.ts";
import { median, rounded, timed, type Benchmark, type Row } from "./report.ts";

const SIZES = (process.env.BENCH_TENANTS ?? "1,10,100,250,1000").split(",").map(Number);
const BURST = 50;
const SAMPLES = 9;
const QUIET_MS = 10 * SECOND;

/**
 * Gives a tenant the objects and watches of an active one. Its pod is unschedulable, because one machine
 * could not run a thousand.
 */
async function activate(cluster: TestCluster, namespace: string): Promise<void> {
  await cluster.kube.create(Secrets, { metadata: { namespace, name: "db" } });
  await cluster.environment(namespace, "node", {
    runtime: { image: NODE_IMAGE, podspec: { nodeSelector: { no: "node" } } },
  });
  await cluster.deploy(namespace, "hello", functionReturning("hello"), {
    spec: { secrets: [{ name: "db" }] },
  });
}

async function remove(cluster: TestCluster, name: string): Promise<void> {
  await cluster.dropTenant(name);
  await eventually(async () => {
    if (await cluster.kube.get(FissionTenants, clusterRef(name)))
      throw new Error(`${name} has not been deleted`);
  });
}

/**
 * Times the onboarding of `concurrency` tenants at once, by each method. The tenants are removed again, so
 * that the cluster keeps its size.
 */
async function timeToReady(
  cluster: TestCluster,
  onboarding: Onboarding,
  label: string,
  concurrency: number,
): Promise<Row> {
  const [viaController, parallel, sequential]: [number[], number[], number[]] = [[], [], []];
  for (let sample = 0; sample < (concurrency > 1 ? 3 : SAMPLES); sample++) {
    const time = async (method: string, onboard: (name: string) => Promise<void>) => {
      await sleepOrAbort(concurrency > 1 ? 2 * SECOND : 200);
      return timed(() =>
        inParallel(range(0, concurrency), concurrency, (i) => onboard(`${method}-${label}-${sample}-${i}`)),
      );
    };
    parallel.push(await time("parallel", (name) => onboarding.direct(name)));
    sequential.push(await time("in-turn", (name) => onboarding.direct(name, true)));
    viaController.push(await time("controller", (name) => onboarding.throughController(name)));
    await inParallel(range(0, concurrency), 10, (i) => remove(cluster, `controller-${label}-${sample}-${i}`));
  }
  return {
    "to Ready ms": rounded(median(viaController)),
    "x direct": rounded(median(viaController) / median(parallel)),
    "x direct in turn": rounded(median(viaController) / median(sequential)),
  };
}

async function footprint(cluster: TestCluster, components: readonly string[] = COMPONENTS) {
  const heaps = new Map<string, number>();
  for (const component of components) heaps.set(component, heapOf(await metricsOf(cluster, component)));
  return { watches: await namespacedWatches(cluster), heaps };
}

async function series(dir: string, kind: "idle" | "active"): Promise<Row[]> {
  const cluster = await TestCluster.connect(await startLocal(dir, "--empty --audit"));
  const stop = linkedAbortController();
  try {
    await cluster.restart(COMPONENTS, { NODE_OPTIONS: "--expose-gc" });
    const onboarding = new Onboarding(cluster.kube, stop.signal);
    await onboarding.prepare();
    const rows: Row[] = [];
    const blank = { "watches each": "", "KiB each": "", "most in": "", "writes when settled": "" };
    const burst = await timeToReady(cluster, onboarding, "burst", BURST);
    const empty = await footprint(cluster);

    let present = 0;
    for (const size of SIZES) {
      console.error(`${size} ${kind} tenants`);
      await inParallel(range(present, size), 16, async (i) => {
        await onboarding.throughController(`tenant-${i}`);
        if (kind === "active") await activate(cluster, `tenant-${i}`);
      });
      present = size;
      await sleepOrAbort(kind === "active" ? QUIET_MS + 20 * size : QUIET_MS / 2);
      const settledAt = new Date();
      await sleepOrAbort(QUIET_MS);
      const writes = writesIn(auditLog(dir, settledAt)).length;
      const { watches, heaps } = await footprint(cluster);
      const growth = [...heaps].map(
        ([name, heap]) => [name, (heap - (empty.heaps.get(name) ?? 0)) / size / 1024] as const,
      );
      const [most = "", kib = 0] = growth.sort((a, b) => b[1] - a[1])[0] ?? [];
      rows.push({
        tenants: `${size} ${kind}`,
        ...(await timeToReady(cluster, onboarding, String(size), 1)),
        "watches each": rounded((watches - empty.watches) / size),
        "KiB each": rounded(kib),
        "most in": most,
        "writes when settled": writes,
      });
    }
    if (kind === "active") return rows;

    await cluster.kubectl("scale -n cladding deployment/propagator --replicas 0");
    await sleepOrAbort(QUIET_MS);

    const watches = (await namespacedWatches(cluster)) - empty.watches;
    const off = {
      "to Ready ms": "",
      "x direct": "",
      "x direct in turn": "",
      ...blank,
      "watches each": watches / present,
    };
    return [
      ...rows,
      { tenants: `${present} idle, no propagator`, ...off },
      { tenants: `a burst of ${BURST}`, ...burst, ...blank },
    ];
  } finally {
    stop.abort();
    cluster.kube.close();
    await stopLocal(dir);
  }
}

export const growth: Benchmark = {
  summary: "the time to onboard a tenant, compared with direct writes, and the cost of each tenant",
  run: async (dir) => [
    ...(await series(join(dir, "idle"), "idle")),
    ...(await series(join(dir, "active"), "active")),
  ],
};
