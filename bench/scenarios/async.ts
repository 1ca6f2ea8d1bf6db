/** Measures how fast async calls are accepted and delivered, beside synchronous calls and bare group commits. */

import { join } from "node:path";
import Sqlite from "libsql";
import { MINUTE, poll, SECOND, sleepOrAbort } from "../../src/base/time.ts";
import * as objects from "../../test/e2e/takeover/objects.ts";
import { eventually } from "../../test/support/eventually.ts";
import { range, request } from "../../test/support/load.ts";
import { saturate } from "../node/loads.ts";
import { TENANT, type Platform } from "../node/platform.ts";
import { againstFission, CLADDING, FISSION, type Scenario } from "../node/scenario.ts";
import { timed } from "../report.ts";

const ACCEPTED = "accepted calls/s";
const DELIVERED = "delivered calls/s";
const START = "ms from the request to the start";
const SYNCHRONOUS = "Cladding, synchronous";
const ASYNC = { "X-Fission-Invoke-Mode": "async" };

const FISSION_WITH_STORE = {
  ...FISSION,
  values: { statestore: { enabled: true, mode: "embedded" }, asyncInvocation: { enabled: true } },
};

/** The function counts its async calls itself, so that both platforms are measured in the same way. */
const COUNTER = `const seen = { calls: 0, startedAt: 0 };
module.exports = async ({ request }) => {
  if (request.headers["x-fission-invocation-id"])
    Object.assign(seen, { calls: seen.calls + 1, startedAt: performance.timeOrigin + performance.now() });
  return { status: 200, body: request.headers["x-report"] ? JSON.stringify(seen) : "ok" };
};`;

/** Returns how many rows a second SQLite commits in groups of 64, with nothing else to do. */
function bareCommitRate(): number {
  const db = new Sqlite(join(process.env.E2E_OWN_NODE ?? "", "bare.db"));
  db.exec(
    "pragma journal_mode = wal; pragma synchronous = full; create table if not exists calls (request text)",
  );
  const insert = db.prepare(`insert into calls values ${Array<string>(64).fill("(?)").join()}`);
  const [rows, startedAt] = [Array<string>(64).fill("x".repeat(400)), performance.now()];
  let count = 0;
  for (; performance.now() < startedAt + SECOND; count += rows.length) insert.run(rows);
  db.close();
  return (count * SECOND) / (performance.now() - startedAt);
}

function callerOf({ router }: Platform, path: string) {
  const seen = async () => {
    const { text } = await request(router, path, { headers: { "x-report": "true" } });
    return JSON.parse(text) as { calls: number; startedAt: number };
  };
  const waitForCalls = async (count: number, everyMs: number) => {
    if (!(await poll(async () => (await seen()).calls >= count, { timeoutMs: 10 * MINUTE, everyMs })))
      throw new Error("accepted calls were not delivered");
  };

  /** The delivered rate counts from the first request until the last call has reached the function. */
  async function rates() {
    const before = (await seen()).calls;
    let load = { perSecond: 0, requests: 0 };
    const ms = await timed(async () => {
      load = await saturate(
        router + path,
        [],
        Object.entries(ASYNC).map((header) => header.join(": ")),
      );
      await waitForCalls(before + load.requests, 50);
    });
    return { accepted: load.perSecond, delivered: (load.requests * SECOND) / ms };
  }

  async function startTime() {
    const before = (await seen()).calls;
    const sentAt = performance.timeOrigin + performance.now();
    const { status, text } = await request(router, path, { headers: ASYNC });
    const acceptedAt = performance.timeOrigin + performance.now();
    if (status !== 202)
      throw new Error(`an async call got ${status} ${text}. FISSION_DIR must hold the main branch.`);
    await sleepOrAbort(30);
    await waitForCalls(before + 1, 30);
    const { startedAt } = await seen();
    return { fromRequest: startedAt - sentAt, fromAcceptance: startedAt - acceptedAt };
  }
  return { seen, rates, startTime };
}

export const asyncCalls: Scenario = {
  summary: "async calls, compared with Fission's main branch, synchronous calls and bare commits",
  groups: [[CLADDING, FISSION_WITH_STORE]],
  rounds: 5,
  targets: [
    againstFission(ACCEPTED, {}),
    againstFission(DELIVERED, { atLeast: 2 }),
    { measure: DELIVERED, of: CLADDING.name, to: SYNCHRONOUS, atLeast: 0.3 },
    againstFission(START, {}),
  ],
  async prepare(platform) {
    await platform.environment(1);
    const spec = { requestsPerPod: 1000, concurrency: 1, idletimeout: 3600 };
    const path = await platform.deploy(
      { namespace: TENANT, name: "counter" },
      spec,
      objects.literal(COUNTER),
    );
    const caller = callerOf(platform, path);
    await eventually(caller.seen);
    await platform.waitUntilSettled(1);

    return {
      async round() {
        const samples = [];
        for (const _ of range(0, 20)) {
          const { fromRequest, fromAcceptance } = await caller.startTime();
          samples.push(
            platform.sample(START, fromRequest),
            platform.sample("ms from the 202 to the start", fromAcceptance),
          );
        }
        const { accepted, delivered } = await caller.rates();
        samples.push(platform.sample(ACCEPTED, accepted), platform.sample(DELIVERED, delivered));
        if (!platform.isCladding) return samples;
        return [
          ...samples,
          platform.sample(DELIVERED, (await saturate(platform.router + path)).perSecond, SYNCHRONOUS),
          platform.sample(ACCEPTED, bareCommitRate(), "bare commits of 64 rows"),
        ];
      },
    };
  },
};
