import { Port } from "../src/api/names.ts";
import { UserError } from "../src/base/errors.ts";
import { loopbackNetwork } from "../src/kube/network.ts";
import { onPath } from "../src/local/places.ts";
import { answering } from "../test/support/cluster.ts";
import { succeed, words } from "../test/support/commands.ts";
import { median, rounded, spread, type Benchmark, type Row } from "./report.ts";
import { mustSucceed, TENANT, withCluster } from "./setup.ts";

const ROUNDS = 5;
const MILLISECONDS: Record<string, number> = { us: 0.001, ms: 1, s: 1000 };

async function wrk(url: string, connections: number) {
  const output = await succeed(["wrk", ...words(`--latency -t1 -d3s -c${connections}`), url]);
  if (/Non-2xx|Socket errors/.test(output)) throw new Error(`requests failed:\n${output}`);
  const latency = (share: string) => {
    const [, value, unit = ""] = new RegExp(` ${share}% +([\\d.]+)(\\w+)`).exec(output) ?? [];
    return Number(value) * (MILLISECONDS[unit] ?? NaN);
  };
  return {
    rate: Number(/Requests\/sec: +([\d.]+)/.exec(output)?.[1]),
    p50: latency("50"),
    p99: latency("99"),
  };
}

async function compare(urls: { pod: string; router: string }, connections: number): Promise<Row[]> {
  const rounds = [];
  for (let i = 0; i < ROUNDS; i++)
    rounds.push({ pod: await wrk(urls.pod, connections), router: await wrk(urls.router, connections) });

  const rows = [];
  for (const path of ["pod", "router"] as const) {
    const rates = rounds.map((round) => round[path].rate);
    rows.push({
      connections,
      path,
      "requests/s": rounded(median(rates)),
      spread: spread(rates),
      "share of pod": rounded(median(rounds.map((round) => round[path].rate / round.pod.rate))),
      "p50 ms": rounded(median(rounds.map((round) => round[path].p50))),
      "p99 ms": rounded(median(rounds.map((round) => round[path].p99))),
    });
  }
  return rows;
}

export const warm: Benchmark = {
  summary: "a loaded function through the router, beside its pod directly",
  async run(dir) {
    if ((await onPath("wrk")).length === 0) throw new UserError("This benchmark needs wrk on PATH.");
    return withCluster(dir, async (cluster) => {
      const spec = { requestsPerPod: 1000, concurrency: 1 };
      const path = await cluster.deploy(TENANT, "hello", answering("hello world"), { spec });
      mustSucceed(await cluster.call(path));
      const [pod = {}] = await cluster.servingPods(TENANT, "hello");
      const urls = {
        pod: `${loopbackNetwork({}).pod(pod, Port.runtime)}/`,
        router: `${cluster.access.router}${path}`,
      };

      await cluster.warmPods(TENANT, "node", 3);
      await wrk(urls.router, 50);
      return [...(await compare(urls, 1)), ...(await compare(urls, 50))];
    });
  },
};
