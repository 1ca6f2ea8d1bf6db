/**
 * The load generator. It runs in a pod, uses the install as tenants and their clients would, and exits after
 * an hour.
 */

import { Agent, createServer, get } from "node:http";
import { Environments, Functions, Packages } from "../../../src/api/kinds.ts";
import { errorCodeOf, messageOf } from "../../../src/base/errors.ts";
import { readLimited } from "../../../src/base/streams.ts";
import { MINUTE, poll, SECOND, sleepOrAbort } from "../../../src/base/time.ts";
import { KubeClient } from "../../../src/kube/client.ts";
import { inCluster } from "../../../src/kube/rest-config.ts";
import type { Ref } from "../../../src/kube/objects.ts";
import {
  CONTROL_PORT,
  SLOW_MS,
  WORK,
  type LoadPlan,
  type LoadReport,
  type PhaseResults,
  type Work,
} from "./load-plan.ts";
import * as objects from "./objects.ts";

/** This timeout only ends work that has already failed. */
const TIMEOUT_MS = 150 * SECOND;

const plan = JSON.parse(process.env.PLAN ?? "") as LoadPlan;
const kube = KubeClient.connect(inCluster()!);
const report: LoadReport = {};
let phase = "start";
let allowed: readonly Work[] = WORK;
let working = 0;

const results = (): PhaseResults =>
  (report[phase] ??= {
    succeeded: { kept: 0, fresh: 0, "cold starts": 0, builds: 0, writes: 0 },
    failed: 0,
    failures: [],
    resets: [],
    pods: {},
    slow: [],
    slowestMs: 0,
  });

const stamped = (text: string) => `${new Date().toISOString()} ${text}`;

interface CallResult {
  status?: number;
  text: string;
  /**
   * The time to connect, which tells a slow network from a slow router. It is 0 on a keep-alive connection.
   */
  connectMs?: number;
}

function call(path: string, agent: Agent | false = false): Promise<CallResult> {
  return new Promise((resolve, reject) => {
    const start = performance.now();
    let isAnswered = false;
    let connectMs = 0;
    const options = { agent, signal: AbortSignal.timeout(TIMEOUT_MS) };
    const request = get(plan.router + path, options, (response) => {
      isAnswered = true;
      readLimited(response).then(
        (body) => resolve({ status: response.statusCode, text: String(body), connectMs }),
        reject,
      );
    });
    request.on("socket", (socket) => {
      if (socket.connecting)
        socket.once("connect", () => (connectMs = Math.round(performance.now() - start)));
    });
    request.on("error", (error) => {
      if (isAnswered || !request.reusedSocket || !["ECONNRESET", "EPIPE"].includes(errorCodeOf(error) ?? ""))
        return reject(new Error(`${path}: ${messageOf(error)}`));
      results().resets.push(stamped(path));
      resolve(call(path));
    });
  });
}

/** Checks a response, and returns the name of the pod that sent it. */
function podSaying(expected: string, path: string, { status, text }: CallResult) {
  if (status !== 200 || !text.startsWith(`${expected} `)) throw new Error(`${path}: ${status} ${text}`);
  return text.slice(expected.length + 1);
}

async function warmCall(path: string, agent: Agent | false): Promise<void> {
  const start = performance.now();
  const result = await call(path, agent);
  const pod = podSaying(plan.warm[path]!, path, result);
  const pods = (results().pods[path] ??= []);
  if (!pods.includes(pod)) pods.push(pod);
  const ms = Math.round(performance.now() - start);
  results().slowestMs = Math.max(ms, results().slowestMs);
  if (ms <= SLOW_MS) return;
  const description = stamped(`${path} ${pod}: took ${ms} ms, ${result.connectMs} of them to connect`);
  results().slow.push({ path, startedAt: Date.now() - ms, description });
}

/**
 * Creates a route, and checks the first response that is not a 404. The router sees a new route only after a
 * delay.
 */
async function firstCall(ref: Ref, expected: string): Promise<void> {
  const path = objects.pathOf(ref);
  await objects.createRoute(kube, ref);
  const routed = () => call(path).then((result) => (result.status === 404 ? undefined : result));
  const result = await poll(routed, { timeoutMs: TIMEOUT_MS, everyMs: 200 });
  podSaying(expected, path, result ?? { status: 404, text: "it was never routed" });
}

async function coldStart(ref: Ref): Promise<void> {
  await objects.createPackage(kube, ref, { deployment: objects.literal(objects.saying(`"${ref.name}"`)) });
  await objects.createFunction(kube, ref);
  await firstCall(ref, ref.name);
}

/** Builds a Package and calls its function, so that one fetcher downloads what another has uploaded. */
async function build(ref: Ref): Promise<void> {
  await objects.createPackage(kube, ref, { source: await objects.sourceSaying(ref.name) });
  const statusNow = async () => (await kube.get(Packages, ref))?.status;
  const hasEnded = async () => ["succeeded", "failed"].includes((await statusNow())?.buildstatus ?? "");
  await poll(hasEnded, { timeoutMs: TIMEOUT_MS, everyMs: 300 });
  const status = await statusNow();
  if (status?.buildstatus !== "succeeded")
    throw new Error(`${objects.pathOf(ref)} is ${status?.buildstatus}: ${status?.buildlog}`);
  await objects.createFunction(kube, ref, objects.fromZip(ref));
  await firstCall(ref, `built ${ref.name}`);
}

/** Makes writes that go through Fission's admission webhook. */
async function write(ref: Ref): Promise<void> {
  await objects.createPackage(kube, ref, { deployment: objects.literal(objects.saying("1")) });
  await objects.createFunction(kube, ref);
  await kube.patch(Functions, ref, { spec: { functionTimeout: 30 } });
  const spec = { version: 3, poolsize: 1, runtime: { image: "localhost/any" } };
  await kube.create(Environments, { metadata: ref, spec }, { dryRun: "All" });
}

async function repeat(work: Work, pauseMs: number, once: (turn: number) => Promise<void>): Promise<never> {
  for (let turn = 0; ; await sleepOrAbort(pauseMs)) {
    if (!allowed.includes(work)) continue;
    working++;
    try {
      await once(turn++);
      results().succeeded[work]++;
    } catch (error) {
      const failure = stamped(`${work}: ${messageOf(error).slice(0, 600)}`);
      console.log(phase, failure);
      if (results().failed++ < 20) results().failures.push(failure);
    }
    working--;
  }
}

function inTurn(prefix: string, tenants: string[], use: (ref: Ref) => Promise<void>) {
  return (turn: number) => {
    const ref = { namespace: tenants[turn % tenants.length]!, name: `${prefix}-${turn}` };
    return use(ref).finally(() => objects.deleteAll(kube, ref));
  };
}

for (const path of Object.keys(plan.warm)) {
  const agent = new Agent({ keepAlive: true });
  void repeat("kept", 400, () => warmCall(path, agent));
  void repeat("fresh", 400, () => warmCall(path, false));
}
void repeat("cold starts", 3 * SECOND, inTurn("cold", plan.tenants, coldStart));
void repeat("builds", 4 * SECOND, inTurn("build", plan.building, build));
void repeat("writes", SECOND / 2, inTurn("write", plan.tenants, write));

createServer((request, response) => {
  const { pathname, searchParams } = new URL(request.url ?? "", "http://load");
  if (pathname === "/enter") {
    phase = searchParams.get("phase") ?? "";
    allowed = searchParams.get("warmOnly") === "true" ? ["kept", "fresh"] : WORK;
  }
  if (pathname === "/pause") allowed = [];
  results();
  response.end(JSON.stringify({ report, working }));
}).listen(CONTROL_PORT);

setTimeout(() => process.exit(), 60 * MINUTE);
