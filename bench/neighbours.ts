import { connect, type Socket } from "node:net";
import { FissionTenants, Functions, Packages, TimeTriggers, type HttpTrigger } from "../src/api/kinds.ts";
import { MIB } from "../src/base/streams.ts";
import { MINUTE, poll, SECOND, sleepOrAbort } from "../src/base/time.ts";
import { Namespaces } from "../src/kube/kinds.ts";
import { clusterRef } from "../src/kube/objects.ts";
import { affordableConnections } from "../src/router/limits/connection-limiter.ts";
import { SLEEPER, type TestCluster } from "../test/support/cluster.ts";
import { inParallel, range } from "../test/support/load.ts";
import { metricsOf } from "../test/support/observe.ts";
import { p99AtRate, topRate } from "./node/loads.ts";
import { cpuSeconds, processesOf } from "./node/processes.ts";
import { CODE } from "./node/platform.ts";
import { median, rounded, type Benchmark, type Row } from "./report.ts";
import { TENANT, withCluster } from "./setup.ts";

const SCALE = Number(process.env.BENCH_SCALE ?? 1);
const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 5);
const scaled = (count: number) => Math.ceil(count * SCALE);

const ROUTES = scaled(20_000);
const FUNCTIONS = scaled(4_750);
/** With the routes and the conditions, that stays just within the budget. */
const FUNCTION_BYTES = (108 * MIB * SCALE) / FUNCTIONS;
const TIMERS = scaled(1_000);
const HELD = scaled(2_000);
const SILENT = scaled(Math.min(20_000, affordableConnections()) - 2_100);

/** The quiet tenant's first segment, which the other uses too. */
const SHARED = "/api";

interface Neighbour {
  limit: string;
  namespace: string;
  /** Makes its objects, while it is not a tenant. */
  prepare(): Promise<void>;
  /** Called once it is a tenant. Resolves when it is at its limit, with the way to end that. */
  arrive(): Promise<(() => void) | undefined>;
}

async function until(what: string, holds: () => Promise<boolean>): Promise<void> {
  if (!(await poll(holds, { timeoutMs: 2 * MINUTE, everyMs: 250 })))
    throw new Error(`${what} did not happen`);
}

function placeOf(i: number): Partial<HttpTrigger["spec"]> {
  if (i % 4 === 0) return { relativeurl: `/{org}/r${i}` };
  if (i % 4 === 1) return { relativeurl: `${SHARED}/{version}/r${i}` };
  return i % 4 === 2 ? { prefix: `${SHARED}/r${i}` } : { relativeurl: `/crowded/r${i}` };
}

function neighboursIn(cluster: TestCluster): Neighbour[] {
  const { kube } = cluster;
  const functionref = { type: "name", name: "f" } as const;
  const spec = { environment: { name: "node" }, package: { packageref: { name: "f" } } };
  const createNamespace = (name: string) => kube.create(Namespaces, { metadata: { name } });
  const metric = async (series: string) => (await metricsOf(cluster, "router")).get(series) ?? 0;
  const hasRoutes = async () => (await metric('fission_router_routes{listener="public"}')) > ROUTES;
  const hasFunctions = async () => (await metric('fission_router_routes{listener="internal"}')) > FUNCTIONS;

  const prepareSleeper = async (namespace: string) => {
    await createNamespace(namespace);
    await cluster.environment(namespace);
    const metadata = { namespace, name: "f" };
    const deployment = { literal: btoa(SLEEPER.replace("ms ?? 0", "ms ?? 1000").replace(/console.*/, "")) };
    await kube.create(Packages, { metadata, spec: { environment: spec.environment, deployment } });
    await kube.create(Functions, {
      metadata,
      spec: { ...spec, requestsPerPod: 2_000, functionTimeout: 600 },
    });
    await cluster.route(metadata, { relativeurl: `/${namespace}` });
  };

  return [
    {
      limit: `${ROUTES} routes`,
      namespace: "crowded",
      async prepare() {
        await createNamespace("crowded");
        await kube.create(Functions, { metadata: { namespace: "crowded", name: "f" }, spec });
        await inParallel(range(0, ROUTES), 32, (i) =>
          cluster.route({ namespace: "crowded", name: `r${i}` }, { functionref, ...placeOf(i) }),
        );
      },
      arrive: async () => void (await until("serving the routes", hasRoutes)),
    },
    {
      limit: `${ROUTES + FUNCTIONS} objects`,
      namespace: "crowded",
      async prepare() {
        const annotations = { padding: "x".repeat(FUNCTION_BYTES) };
        await inParallel(range(0, FUNCTIONS), 32, (i) =>
          kube.create(Functions, { metadata: { namespace: "crowded", name: `f${i}`, annotations }, spec }),
        );
      },
      async arrive() {
        await until("serving the routes", hasRoutes);
        return void (await until("listing the Functions", hasFunctions));
      },
    },
    {
      limit: `${TIMERS} timers`,
      namespace: "ticking",
      async prepare() {
        await prepareSleeper("ticking");
        await inParallel(range(0, TIMERS), 32, (i) =>
          kube.create(TimeTriggers, {
            metadata: { namespace: "ticking", name: `t${i}` },
            spec: { cron: `${i % 10}/10 * * * * *`, functionref, method: "POST", subpath: "/" },
          }),
        );
      },
      async arrive() {
        const isCalled = async () =>
          [...(await metricsOf(cluster, "router")).keys()].some((series) =>
            /^fission_function_calls_total.*"ticking".*"200"/.test(series),
          );
        return void (await until("a timer's call", isCalled));
      },
    },
    {
      limit: `${HELD} held and ${SILENT} silent connections`,
      namespace: "holding",
      prepare: () => prepareSleeper("holding"),
      async arrive() {
        await cluster.answers("/holding?ms=0", 200);
        const { hostname, port } = new URL(cluster.access.router ?? "");
        const sockets: Socket[] = [];
        let answered = 0;
        await inParallel(
          range(0, HELD + SILENT),
          64,
          (i) =>
            new Promise((resolve, reject) => {
              const socket = connect(Number(port), hostname).once("connect", resolve).on("error", reject);
              sockets.push(socket.on("data", () => answered++));
              if (i < HELD) socket.write(`GET /holding?ms=${5 * MINUTE} HTTP/1.1\r\nHost: a\r\n\r\n`);
            }),
        );
        const areOpen = async () =>
          (await metric('cladding_router_connections{listener="public"}')) >= HELD + SILENT;
        await until("opening the connections", areOpen);
        return () => {
          for (const socket of sockets) socket.destroy();
          if (answered > 0) throw new Error(`${answered} requests were answered, and not held`);
        };
      },
    },
  ];
}

async function compare(cluster: TestCluster): Promise<Row[]> {
  const { kube } = cluster;
  const route = { relativeurl: `${SHARED}/quiet/{id}` };
  await cluster.deploy(TENANT, "quiet", CODE, { spec: { requestsPerPod: 100, idletimeout: 3600 }, route });
  const url = `${cluster.access.router}${SHARED}/quiet/7`;

  const processes = processesOf(await cluster.pods("cladding"));
  if (processes.length === 0) throw new Error("the components' processes cannot be found");
  const isResting = async () => {
    const before = cpuSeconds(processes);
    // Longer than a router gathers changes before it writes the ledger.
    await sleepOrAbort(5 * SECOND);
    return cpuSeconds(processes) - before < 0.5;
  };
  await topRate(url, 4);
  const rate = (await topRate(url, 1)) / 3;
  const measure = async () => {
    const wasAtRest = await poll(isResting, { timeoutMs: 30 * SECOND, everyMs: 0 });
    const [rates, p99s]: [number[], number[]] = [[], []];
    for (let round = 0; round < ROUNDS; round++) {
      rates.push(await topRate(url, 1));
      p99s.push(await p99AtRate(url, rate, 1));
    }
    return { rates, p99s, wasAtRest };
  };

  const rows: Row[] = [];
  let before = await measure();
  for (const neighbour of neighboursIn(cluster)) {
    const { limit, namespace } = neighbour;
    console.error(`${Math.round(process.uptime())} s: ${limit}`);
    await neighbour.prepare();
    await cluster.clad(`tenant enable -n ${namespace} --allow-catch-all-routes`);
    const leave = await neighbour.arrive();
    const beside = await measure();
    leave?.();
    await cluster.dropTenant(namespace);
    await until(`${namespace} leaving`, async () => !(await kube.get(FissionTenants, clusterRef(namespace))));
    const after = await measure();

    const alone = {
      rate: median([...before.rates, ...after.rates]),
      p99: median([...before.p99s, ...after.p99s]),
    };
    const [throughput, p99] = [median(beside.rates) / alone.rate, median(beside.p99s) / alone.p99];
    rows.push({
      beside: limit,
      "requests/s alone": rounded(alone.rate),
      "x alone": rounded(throughput),
      "p99 ms alone": rounded(alone.p99),
      "p99 x alone": rounded(p99),
      "at rest": beside.wasAtRest ? "yes" : "no",
      targets: throughput >= 0.8 && p99 <= 2 ? "met" : "MISSED",
    });
    before = after;
  }
  return rows;
}

export const neighbours: Benchmark = {
  summary: "a quiet tenant's throughput and p99 beside a tenant at each limit, as a ratio to it alone",
  run: (dir) =>
    withCluster(dir, async (cluster) => {
      // Or the paths of a tenant that has left would still be in the table when the quiet one should be alone.
      await cluster.restart(["router"], { CLADDING_ROUTE_HOLD: "0" });
      return compare(cluster);
    }),
};
