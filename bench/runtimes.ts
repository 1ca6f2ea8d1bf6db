/** Measures each kind of handler on the built-in runtimes: a burst of slow requests, and the rate of fast ones. */

import { writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { SECOND, sleepOrAbort } from "../src/base/time.ts";
import type { TestCluster } from "../test/support/cluster.ts";
import { range } from "../test/support/load.ts";
import { saturate } from "./node/loads.ts";
import { median, rounded, timed, type Benchmark, type Row } from "./report.ts";
import { requireSuccess, TENANT, withCluster } from "./setup.ts";

const BURST = 20;
const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 5);

const FISSION_STYLE = `import { setTimeout } from "node:timers/promises";
export default async ({ request }) => ({ status: 200, body: request.path === "/slow" ? await setTimeout(3000, "ok") : "ok" });`;

const FETCH = `import { setTimeout } from "node:timers/promises";
export default { fetch: async ({ url }) => new Response(url.endsWith("/slow") ? await setTimeout(3000, "ok") : "ok") };`;

const FLASK = `import time
from flask import request
def main():
    if request.path == "/slow":
        time.sleep(3)
    return "ok"`;

const ASGI = `import asyncio
async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    if scope["path"].endswith("/slow"):
        await asyncio.sleep(3)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"ok"})`;

/** Each handler takes 3 seconds for the path /slow. The first is the baseline, in an Environment with an image. */
const HANDLERS = [
  { handler: "Fission's style", env: "node", file: "image.mjs", code: FISSION_STYLE },
  { handler: "Fission's style", env: "built-in-node", file: "fission.mjs", code: FISSION_STYLE },
  { handler: "Fetch", env: "built-in-node", file: "fetch.mjs", code: FETCH },
  { handler: "def main", env: "built-in-python", file: "plain.py", code: FLASK },
  { handler: "ASGI", env: "built-in-python", file: "asgi.py", code: ASGI },
];

async function measure(
  cluster: TestCluster,
  dir: string,
  { handler, env, file, code }: (typeof HANDLERS)[0],
) {
  const [name = ""] = file.split(".");
  writeFileSync(join(dir, file), code);
  await cluster.clad(
    `fn create -n ${TENANT} --name ${name} --env ${env} --prefix /${name} --code`,
    join(dir, file),
  );
  // Let the pool replace the pod that the function has taken.
  await sleepOrAbort(5 * SECOND);
  const burstMs = await timed(() =>
    Promise.all(range(0, BURST).map(() => cluster.call(`/${name}/slow`).then(requireSuccess))),
  );
  const pods = (await cluster.servingPods(TENANT, name)).length;

  // Every function serves the 32 connections from one pod.
  await cluster.clad(`fn update -n ${TENANT} --name ${name} --requestsperpod 50`);
  await sleepOrAbort(5 * SECOND);
  const rates = [];
  for (let round = 0; round <= ROUNDS; round++)
    rates.push((await saturate(`${cluster.access.router}/${name}`)).perSecond);
  await cluster.clad(`fn delete -n ${TENANT} --name ${name}`);
  const perSecond = rounded(median(rates.slice(1)));
  return { env, handler, "burst, s": rounded(burstMs / SECOND), pods, "requests/s": perSecond };
}

export const runtimes: Benchmark = {
  summary: "slow and fast requests to each kind of handler on the built-in runtimes (needs wrk)",
  run: (dir) =>
    withCluster(dir, async (cluster) => {
      for (const runtime of ["node", "python"])
        await cluster.clad(`env create -n ${TENANT} --name built-in-${runtime} --runtime ${runtime}`);
      const rows: Row[] = [];
      for (const each of HANDLERS) rows.push(await measure(cluster, dirname(dir), each));
      return rows;
    }),
};
