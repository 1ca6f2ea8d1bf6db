import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { onPath } from "../../src/local/paths.ts";
import { eventually } from "../../test/support/eventually.ts";
import { againstFission, CLADDING, FISSION, valuesOf, type Contest } from "../node/scenario.ts";
import { p99AtRate, saturate } from "../node/loads.ts";
import { processesOf } from "../node/processes.ts";
import type { Side } from "../node/platform.ts";

const RATE = "requests/s";
const EFFICIENCY = "requests per proxy CPU-second";
const P99 = "p99 ms at a fixed rate";
const ADDED = "added p99 ms";
const NGINX = "127.0.0.1:8700";

interface Proxy {
  name: string;
  url: string;
  pids: number[];
}

async function startNginx(side: Side, pod: string): Promise<Proxy[]> {
  const [program] = await onPath("nginx");
  if (!program) console.error("Skipped nginx, since it is not on PATH.");
  if (!program) return [];
  const dir = process.env.E2E_OWN_NODE ?? "";
  const places = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((use) => `${use}_temp_path temp;`);
  const config = `daemon off; master_process off; pid nginx.id; events {}
    http {
      access_log off; keepalive_requests 1000000; ${places.join(" ")}
      upstream pod { server ${pod}; keepalive 64; }
      server { listen ${NGINX}; location / { proxy_pass http://pod; proxy_http_version 1.1; proxy_set_header Connection ""; } }
    }`;
  writeFileSync(join(dir, "nginx.conf"), config);
  const { pid = 0 } = spawn(program, ["-p", dir, "-c", "nginx.conf", "-e", "stderr"], { stdio: "inherit" });
  await eventually(() => side.call("/", `http://${NGINX}`), 10_000);
  return [{ name: "nginx", url: `http://${NGINX}/`, pids: [pid] }];
}

export const warm: Contest = {
  summary: "a loaded function through the router, beside nginx and its pod directly",
  heats: [[CLADDING, FISSION]],
  rounds: 7,
  targets: [
    againstFission(RATE, {}),
    againstFission(EFFICIENCY, { atLeast: 1.5 }),
    againstFission(ADDED, { atMost: 1 }),
  ],
  async prepare(side) {
    if ((await onPath("wrk")).length === 0) throw new Error("This benchmark needs wrk on PATH.");
    await side.environment(1);
    const { path, pod } = await side.deployRunning("warm");
    await side.settled(1);
    const direct = `http://${pod}/`;
    const pids = processesOf(await side.controlPlanePods("svc=router"));
    const proxies = [
      { name: side.entrant.name, url: side.router + path, pids },
      ...(side.isOurs ? await startNginx(side, pod) : []),
    ];
    // Until the runtime is compiled, the trial would find a lower top rate than the rounds do.
    await saturate(direct);

    return {
      async round(previous) {
        const samples = side.isOurs ? [side.sample(RATE, (await saturate(direct)).perSecond, "the pod")] : [];
        const [topRate = 1000] = [FISSION, CLADDING].flatMap(({ name }) => valuesOf(previous, RATE, name));
        const base = await p99AtRate(direct, topRate / 2);
        if (side.isOurs) samples.push(side.sample(P99, base, "the pod"));
        for (const { name, url, pids } of proxies) {
          const p99 = await p99AtRate(url, topRate / 2);
          const { perSecond, perCpuSecond } = await saturate(url, pids);
          const figures = { [RATE]: perSecond, [EFFICIENCY]: perCpuSecond, [P99]: p99, [ADDED]: p99 - base };
          samples.push(
            ...Object.entries(figures).map(([measure, value]) => side.sample(measure, value, name)),
          );
        }
        return [...samples, side.sample("the fixed rate, requests/s", topRate / 2)];
      },
    };
  },
};
