/** Measures the throughput and latency of requests to a function that is already loaded. */

import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { versionName } from "../../src/api/function-target.ts";
import { onPath } from "../../src/local/paths.ts";
import { eventually } from "../../test/support/eventually.ts";
import { againstFission, CLADDING, FISSION, valuesOf, type Scenario } from "../node/scenario.ts";
import { p99AtRate, saturate } from "../node/loads.ts";
import { processesOf } from "../node/processes.ts";
import { TENANT, type Platform } from "../node/platform.ts";

const RATE = "requests/s";
const EFFICIENCY = "requests per proxy CPU-second";
const P99 = "p99 ms at a fixed rate";
const ADDED = "added p99 ms";
const NGINX = "127.0.0.1:8700";
const THROUGH_ALIAS = "Cladding, through an alias";
const WITH_KEY = "Cladding, with a key";

interface Proxy {
  name: string;
  url: string;
  pids: number[];
}

async function startNginx(platform: Platform, pod: string): Promise<Proxy[]> {
  const [program] = await onPath("nginx");
  if (!program) console.error("Skipped nginx, since it is not on PATH.");
  if (!program) return [];
  const dir = process.env.E2E_OWN_NODE ?? "";
  const tempPaths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
    (use) => `${use}_temp_path temp;`,
  );
  const config = `daemon off; master_process off; pid nginx.id; events {}
    http {
      access_log off; keepalive_requests 1000000; ${tempPaths.join(" ")}
      upstream pod { server ${pod}; keepalive 64; }
      server { listen ${NGINX}; location / { proxy_pass http://pod; proxy_http_version 1.1; proxy_set_header Connection ""; } }
    }`;
  writeFileSync(join(dir, "nginx.conf"), config);
  const { pid = 0 } = spawn(program, ["-p", dir, "-c", "nginx.conf", "-e", "stderr"], { stdio: "inherit" });
  await eventually(() => platform.call("/", `http://${NGINX}`), 10_000);
  return [{ name: "nginx", url: `http://${NGINX}/`, pids: [pid] }];
}

/** Adds two more routes to the function: one through an alias, and one that needs a key. */
async function addRoutes({ cluster, router }: Platform, fn: string) {
  const clad = (line: string) => cluster.clad(`${line} -n ${TENANT}`);
  await clad(`fn publish --name ${fn}`);
  await clad(`alias create --name prod --function ${fn} --version ${versionName(fn, 1)}`);
  await clad(`route create --name aliased --url /aliased --function ${fn} --function-alias prod`);
  await clad(`route create --name keyed --url /keyed --function ${fn} --auth key`);
  const key = (await clad("route key create --name keyed")).trim();
  return [
    { name: THROUGH_ALIAS, url: `${router}/aliased`, headers: [] },
    { name: WITH_KEY, url: `${router}/keyed`, headers: [`Authorization: Bearer ${key}`] },
  ];
}

export const warm: Scenario = {
  summary: "requests to a loaded function through the router, compared with nginx and with no proxy",
  groups: [[CLADDING, FISSION]],
  rounds: 7,
  targets: [
    againstFission(RATE, {}),
    againstFission(EFFICIENCY, { atLeast: 1.5 }),
    againstFission(ADDED, { atMost: 1 }),
    ...[THROUGH_ALIAS, WITH_KEY].flatMap((of) =>
      [RATE, EFFICIENCY].map((measure) => ({ measure, of, to: CLADDING.name, atLeast: 0.9 })),
    ),
  ],
  async prepare(platform) {
    if ((await onPath("wrk")).length === 0) throw new Error("This benchmark needs wrk on PATH.");
    await platform.environment(1);
    const { path, pod } = await platform.deployRunning("warm");
    await platform.waitUntilSettled(1);
    const direct = `http://${pod}/`;
    const pids = processesOf(await platform.controlPlanePods("svc=router"));
    const proxies = [
      { name: platform.config.name, url: platform.router + path, pids },
      ...(platform.isCladding ? await startNginx(platform, pod) : []),
    ];
    const routes = platform.isCladding ? await addRoutes(platform, "warm") : [];
    // Warm up the runtime's JIT compiler, or the warm-up round would find a lower maximum rate than the later
    // rounds.
    await saturate(direct);

    return {
      async round(previous) {
        const samples = platform.isCladding
          ? [platform.sample(RATE, (await saturate(direct)).perSecond, "no proxy")]
          : [];
        const [maxRate = 1000] = [FISSION, CLADDING].flatMap(({ name }) => valuesOf(previous, RATE, name));
        const base = await p99AtRate(direct, maxRate / 2);
        if (platform.isCladding) samples.push(platform.sample(P99, base, "no proxy"));
        for (const { name, url, pids } of proxies) {
          const p99 = await p99AtRate(url, maxRate / 2);
          const { perSecond, perCpuSecond } = await saturate(url, pids);
          const values = { [RATE]: perSecond, [EFFICIENCY]: perCpuSecond, [P99]: p99, [ADDED]: p99 - base };
          samples.push(
            ...Object.entries(values).map(([measure, value]) => platform.sample(measure, value, name)),
          );
        }
        for (const { name, url, headers } of routes) {
          const { perSecond, perCpuSecond } = await saturate(url, pids, headers);
          samples.push(
            platform.sample(RATE, perSecond, name),
            platform.sample(EFFICIENCY, perCpuSecond, name),
          );
        }
        return [...samples, platform.sample("the fixed rate, requests/s", maxRate / 2)];
      },
    };
  },
};
