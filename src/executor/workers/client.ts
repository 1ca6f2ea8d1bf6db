/** Asks the fetcher of a packed pod to stop a worker, and for a report on its workers. */

import type { FunctionPod } from "../../api/function-pods.ts";
import { Port } from "../../api/names.ts";
import {
  STOP_WORKER_PATH,
  WORKER_REPORT_PATH,
  type StopWorkerRequest,
  type WorkerReport,
} from "../../api/worker-protocol.ts";
import { signedPost } from "../../auth/sign.ts";
import { isRecord, parseJson } from "../../base/data.ts";
import { httpClient, isSuccess, textOf } from "../../base/http-client.ts";
import { SECOND, withDeadline } from "../../base/time.ts";
import type { KeyedContext } from "../../component/context.ts";
import { namespaceOf } from "../../kube/objects.ts";

export type WorkerClient = ReturnType<typeof workerClient>;

export function workerClient({ addresses, fission, tenants }: KeyedContext) {
  const post = (pod: FunctionPod, path: string, body: object, waitMs: number, parent: AbortSignal) =>
    withDeadline(waitMs + 5 * SECOND, parent, async (signal) => {
      const origin = addresses.pod(pod, Port.fetcher);
      if (!origin) throw new Error(`pod ${pod.metadata.name} has no address`);
      const key = fission.keyFor("fetcher", tenants.tenantOf(namespaceOf(pod)), pod);
      const response = await httpClient(origin)(signedPost(key, path, body, signal));
      const text = await textOf(response);
      if (!isSuccess(response)) throw new Error(`the fetcher has responded with ${response.status}: ${text}`);
      return parseJson(text);
    });
  return {
    stop: (pod: FunctionPod, request: StopWorkerRequest, signal: AbortSignal) =>
      post(pod, STOP_WORKER_PATH, request, 0, signal),

    /** The report comes from the tenant's own container, so none of its types is trusted. */
    async report(pod: FunctionPod, waitMs: number, signal: AbortSignal): Promise<WorkerReport["workers"]> {
      const report = await post(pod, WORKER_REPORT_PATH, { waitMs }, waitMs, signal);
      if (!isRecord(report) || !Array.isArray(report.workers)) throw new Error("the report has no workers");
      return report.workers.filter(isRecord).map(({ name, port, isStopping, memoryBytes, cpuCores }) => ({
        name: String(name),
        port: Number(port),
        isStopping: isStopping === true,
        memoryBytes: Number(memoryBytes) || 0,
        cpuCores: Number(cpuCores) || 0,
      }));
    },
  };
}
