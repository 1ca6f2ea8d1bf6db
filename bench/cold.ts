import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Functions } from "../src/api/kinds.ts";
import { Port } from "../src/api/names.ts";
import { sleep } from "../src/base/time.ts";
import { Pods } from "../src/kube/kinds.ts";
import { loopbackNetwork } from "../src/kube/network.ts";
import { refOf } from "../src/kube/objects.ts";
import { answering, type TestCluster } from "../test/support/cluster.ts";
import { request } from "../test/support/load.ts";
import { median, percentile, rounded, spread, timed, type Benchmark } from "./report.ts";
import { mustSucceed, TENANT, withCluster } from "./setup.ts";

const SAMPLES = 20;
const CODE = answering("hello world");

/** The pool is full again, and its newest pod has finished starting. */
async function settled(cluster: TestCluster) {
  const pods = await cluster.warmPods(TENANT, "node", 3);
  await sleep(300);
  return pods;
}

async function throughRouter(cluster: TestCluster, name: string): Promise<number> {
  const path = await cluster.deploy(TENANT, name, CODE);
  await cluster.reason(Functions, { namespace: TENANT, name }, "Available");
  await settled(cluster);
  return timed(async () => mustSucceed(await cluster.call(path)));
}

/** What no platform can save: a waiting runtime loads code that is already in place, and answers once. */
async function runtimeAlone(cluster: TestCluster, dir: string): Promise<number> {
  const [pod] = await settled(cluster);
  const origin = pod && loopbackNetwork({}).pod(pod, Port.runtime);
  if (!pod || !origin) throw new Error("the pool is empty");
  await writeFile(join(dir, "pods", pod.metadata.uid, "volumes/userfunc/user"), CODE);

  const elapsed = await timed(async () => {
    mustSucceed(await request(origin, "/specialize", { method: "POST" }));
    mustSucceed(await request(origin, "/"));
  });
  await cluster.kube.delete(Pods, refOf(pod));
  return elapsed;
}

export const cold: Benchmark = {
  summary: "the first call of a function with a warm pool, beside the runtime's own load time",
  run: (dir) =>
    withCluster(dir, async (cluster) => {
      const [baseline, ours]: [number[], number[]] = [[], []];
      for (let i = 0; i < SAMPLES; i++) {
        baseline.push(await runtimeAlone(cluster, dir));
        ours.push(await throughRouter(cluster, `cold-${i}`));
      }
      return Object.entries({ "runtime alone": baseline, "through the router": ours }).map(
        ([path, samples]) => ({
          path,
          "p50 ms": rounded(median(samples)),
          "p95 ms": rounded(percentile(samples, 0.95)),
          spread: spread(samples),
          "times the runtime": rounded(median(samples) / median(baseline)),
        }),
      );
    }),
};
