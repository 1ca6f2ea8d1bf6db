/**
 * The program that runs in the pod of `clad tenant audit --probe`. It connects only to the pods in its
 * request.
 */

import { USAGE_REPORT_PATH } from "../../api/usage-report.ts";
import { httpClient, isListening, isSuccess, textOf } from "../../base/http-client.ts";
import { MIB } from "../../base/streams.ts";
import { poll, SECOND, sleepOrAbort, withDeadline } from "../../base/time.ts";
import { createLimiter } from "../../base/limiter.ts";
import { resolverFromEnvironment, type AddressResolver } from "../../kube/address-resolver.ts";
import { PROBE_VARIABLE, type ProbeResult, type ProbeRequest, type ProbeTarget } from "./probe-request.ts";

/**
 * The connect timeout, long enough for one retransmission. A network plugin may drop packets without sending
 * a reset.
 */
const CONNECT_TIMEOUT_MS = 2.5 * SECOND;

const TENANT_LABEL = /[{,](tenant|namespace|function_namespace|function_name)="[^"]/;

export async function runNetworkProbe(): Promise<void> {
  const request = JSON.parse(process.env[PROBE_VARIABLE] ?? "") as ProbeRequest;
  const result = await probe(request, resolverFromEnvironment());
  // Exit explicitly, because idle connections would keep the process running.
  process.stdout.write(`${JSON.stringify(result)}\n`, () => process.exit());
}

export async function probe(
  request: ProbeRequest,
  network: Pick<AddressResolver, "pod" | "chosenPort">,
): Promise<ProbeResult> {
  const limiter = createLimiter(200);
  const originOf = ({ status, port, isOfWorker }: ProbeTarget) =>
    network[isOfWorker ? "chosenPort" : "pod"]({ status }, port);
  const connects = async (target: ProbeTarget) => {
    const origin = originOf(target);
    if (!origin) return false;
    return limiter(() =>
      withDeadline(CONNECT_TIMEOUT_MS, undefined, (signal) => isListening(origin, signal)),
    );
  };
  const tryControls = () => Promise.all(request.controls.map(connects));

  const hasNetwork = async () => (await tryControls()).includes(true);
  if (!(await poll(hasNetwork, { timeoutMs: request.startMs, everyMs: 250 })))
    return { controls: request.controls.map(() => false), closed: [], metrics: [] };

  // A network plugin may allow too much or too little until it has seen the new pod, so only a later attempt
  // counts.
  await sleepOrAbort(request.settleMs / 2);
  const first = await Promise.all(request.closed.map(connects));
  if (first.includes(true)) await sleepOrAbort(request.settleMs / 2);
  const [closed, metrics] = await Promise.all([
    Promise.all(request.closed.map(async (target, i) => first[i] === true && (await connects(target)))),
    Promise.all(request.metrics.map((target) => readAnonymously(originOf(target)))),
  ]);
  return { controls: await tryControls(), closed, metrics };
}

async function readAnonymously(origin: string | undefined): Promise<ProbeResult["metrics"][number]> {
  if (!origin) return "no answer";
  const get = (target: string) =>
    withDeadline(15 * SECOND, undefined, async (signal) => {
      const response = await httpClient(origin)({ target, signal });
      const text = await textOf(response, 32 * MIB);
      return isSuccess(response) ? text : undefined;
    });
  try {
    if (TENANT_LABEL.test((await get("/metrics")) ?? "")) return "names tenants";
    return (await get(USAGE_REPORT_PATH)) === undefined ? "names no tenant" : "names tenants";
  } catch {
    return "no answer";
  }
}
