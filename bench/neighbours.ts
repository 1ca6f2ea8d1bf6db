/** Measures how a tenant at each of its limits affects a quiet tenant. */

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
import { p99AtRate, maxRate } from "./node/loads.ts";
import { cpuSeconds, processesOf } from "./node/processes.ts";
import { CODE } from "./node/platform.ts";
import { median, rounded, type Benchmark, type Row } from "./report.ts";
import { TENANT, withCluster } from "./setup.ts";

const SCALE = Number(process.env.BENCH_SCALE ?? 1);
const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 5);
const scaled = (count: number) => Math.ceil(count * SCALE);

const ROUTES = scaled(20_000);
const FUNCTIONS = scaled(4_750);
/**
 * The padding of each Function. Together with the routes and conditions, the total stays just within the
 * budget.
 */
const FUNCTION_BYTES = (108 * MIB * SCALE) / FUNCTIONS;
const TIMERS = scaled(1_000);
const OPEN_REQUESTS = scaled(2_000);
const IDLE_CONNECTIONS = scaled(Math.min(20_000, affordableConnections()) - 2_100);

/** The first path segment of the quiet tenant's route. The busy tenant uses it too. */
const SHARED_PREFIX = "/api";

interface Neighbour {
  limit: string;
  namespace: string;
  /** Creates the objects while the namespace is not a tenant yet. */
  prepare(): Promise<void>;
  /**
   * Called once the namespace is a tenant. Resolves when the tenant is at its limit, with an optional
   * clean-up function.
   */
  reachLimit(): Promise<(() => void) | undefined>;
}

async function until(what: string, condition: () => Promise<boolean>): Promise<void> {
  if (!(await poll(condition, { timeoutMs: 2 * MINUTE, everyMs: 250 })))
    throw new Error(`${what} did not happen`);
}

function routePathOf(i: number): Partial<HttpTrigger["spec"]> {
  if (i % 4 === 0) return { relativeurl: `/{org}/r${i}` };
  if (i % 4 === 1) return { relativeurl: `${SHARED_PREFIX}/{version}/r${i}` };
  return i % 4 === 2 ? { prefix: `${SHARED_PREFIX}/r${i}` } : { relativeurl: `/crowded/r${i}` };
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
          cluster.route({ namespace: "crowded", name: `r${i}` }, { functionref, ...routePathOf(i) }),
        );
      },
      reachLimit: async () => void (await until("serving the routes", hasRoutes)),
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
      async reachLimit() {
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
      async reachLimit() {
        const isCalled = async () =>
          [...(await metricsOf(cluster, "router")).keys()].some((series) =>
            /^fission_function_calls_total.*"ticking".*"200"/.test(series),
          );
        return void (await until("a timer's call", isCalled));
      },
    },
    {
      limit: `${OPEN_REQUESTS} open requests and ${IDLE_CONNECTIONS} idle connections`,
      namespace: "holding",
      prepare: () => prepareSleeper("holding"),
      async reachLimit() {
        await cluster.waitForResponse("/holding?ms=0", 200);
        const { hostname, port } = new URL(cluster.access.router ?? "");
        const sockets: Socket[] = [];
        let answered = 0;
        await inParallel(
          range(0, OPEN_REQUESTS + IDLE_CONNECTIONS),
          64,
          (i) =>
            new Promise((resolve, reject) => {
              const socket = connect(Number(port), hostname).once("connect", resolve).on("error", reject);
              sockets.push(socket.on("data", () => answered++));
              if (i < OPEN_REQUESTS)
                socket.write(`GET /holding?ms=${5 * MINUTE} HTTP/1.1\r\nHost: a\r\n\r\n`);
            }),
        );
        const areOpen = async () =>
          (await metric('cladding_router_connections{listener="public"}')) >=
          OPEN_REQUESTS + IDLE_CONNECTIONS;
        await until("opening the connections", areOpen);
        return () => {
          for (const socket of sockets) socket.destroy();
          if (answered > 0)
            throw new Error(`${answered} requests got a response, but should have stayed open`);
        };
      },
    },
  ];
}

async function compare(cluster: TestCluster): Promise<Row[]> {
  const { kube } = cluster;
  const route = { relativeurl: `${SHARED_PREFIX}/quiet/{id}` };
  await cluster.deploy(TENANT, "quiet", CODE, { spec: { requestsPerPod: 100, idletimeout: 3600 }, route });
  const url = `${cluster.access.router}${SHARED_PREFIX}/quiet/7`;

  const processes = processesOf(await cluster.pods("cladding"));
  if (processes.length === 0) throw new Error("the components' processes cannot be found");
  const isIdle = async () => {
    const before = cpuSeconds(processes);
    // This is longer than the time for which the router batches changes before it writes the ledger.
    await sleepOrAbort(5 * SECOND);
    return cpuSeconds(processes) - before < 0.5;
  };
  await maxRate(url, 4);
  const rate = (await maxRate(url, 1)) / 3;
  const measure = async () => {
    const wasIdle = await poll(isIdle, { timeoutMs: 30 * SECOND, everyMs: 0 });
    const [rates, p99s]: [number[], number[]] = [[], []];
    for (let round = 0; round < ROUNDS; round++) {
      rates.push(await maxRate(url, 1));
      p99s.push(await p99AtRate(url, rate, 1));
    }
    return { rates, p99s, wasIdle };
  };

  const rows: Row[] = [];
  let before = await measure();
  for (const neighbour of neighboursIn(cluster)) {
    const { limit, namespace } = neighbour;
    console.error(`${Math.round(process.uptime())} s: ${limit}`);
    await neighbour.prepare();
    await cluster.clad(`tenant enable -n ${namespace} --allow-catch-all-routes`);
    const cleanUp = await neighbour.reachLimit();
    const beside = await measure();
    cleanUp?.();
    await cluster.dropTenant(namespace);
    await until(
      `the removal of ${namespace}`,
      async () => !(await kube.get(FissionTenants, clusterRef(namespace))),
    );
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
      "at rest": beside.wasIdle ? "yes" : "no",
      targets: throughput >= 0.8 && p99 <= 2 ? "met" : "MISSED",
    });
    before = after;
  }
  return rows;
}

export const neighbours: Benchmark = {
  summary:
    "a quiet tenant's throughput and p99 while another tenant is at each limit, as a ratio to running alone",
  run: (dir) =>
    withCluster(dir, async (cluster) => {
      // Release routes at once. Otherwise a removed tenant's paths would stay in the route table during the
      // baseline.
      await cluster.restart(["router"], { CLADDING_ROUTE_HOLD: "0" });
      return compare(cluster);
    }),
};
