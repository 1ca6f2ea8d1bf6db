/** The order of the steps that start a function's worker, in a packed pod or in a warm pod that becomes one. */

import { randomBytes } from "node:crypto";
import { functionRefOf } from "../../api/function-target.ts";
import { START_WORKER_PATH } from "../../api/worker-protocol.ts";
import { linkedAbortController, sleepOrAbort } from "../../base/time.ts";
import { refOf } from "../../kube/objects.ts";
import type { PodLoad } from "../pod/fetcher-client.ts";
import { CLAIM_DELAY_MS, type SpecializeDeps, type SpecializeResult } from "../pool/specialize.ts";
import { memoryLimitsOf } from "./groups.ts";
import type { NewWorker, WorkerLifecycle } from "./lifecycle.ts";

export interface StartWorkerDeps extends Pick<SpecializeDeps, "fetcher"> {
  workers: Pick<WorkerLifecycle, "claimPod" | "markServing" | "stopUnrecorded" | "replacePod">;
}

/**
 * The fetcher takes the workers of only one group, so the load need not wait for a write. When the code has loaded,
 * `keepWorker` says whether the worker serves or is stopped.
 */
export async function startWorker(
  { fetcher, workers }: StartWorkerDeps,
  load: PodLoad,
  keepWorker: () => boolean,
): Promise<SpecializeResult> {
  const { pod, resolved, signal } = load;
  const id = randomBytes(3).toString("hex");
  const name = `${functionRefOf(refOf(resolved.fn)).name}.${id}`;
  const started: NewWorker = { pod, resolved, id, group: resolved.group ?? id, startedAt: new Date() };
  const worker = { name, ...memoryLimitsOf(resolved.fn, resolved.env) };
  const request = { worker, group: started.group, codeKey: resolved.codeKey ?? id };

  const waiting = linkedAbortController(signal);
  const claiming = sleepOrAbort(CLAIM_DELAY_MS, waiting.signal)
    .then(() => (waiting.signal.aborted ? undefined : workers.claimPod(started)))
    .catch(() => undefined);
  const result = await fetcher(START_WORKER_PATH, load, request)
    .finally(() => waiting.abort())
    .catch(async (error: unknown) => {
      await claiming;
      await (signal.aborted ? workers.claimPod(started) : workers.replacePod(pod, signal));
      throw error;
    });
  await claiming;

  if (!result.failure && keepWorker())
    return { outcome: (await workers.markServing(started, Number(result.port))) ? "serving" : "lost" };
  await Promise.all([workers.claimPod(started), result.failure ?? workers.stopUnrecorded(pod, name, signal)]);
  return result.failure ? { outcome: "failed", condition: result.failure } : { outcome: "discarded" };
}
