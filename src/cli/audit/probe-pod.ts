/** Creates the probe pod, waits for its result, and deletes the pod. */

import { randomBytes } from "node:crypto";
import type { Pod, PodSpec } from "kubernetes-types/core/v1.js";
import { accountName, Label } from "../../api/names.ts";
import { RESTRICTED } from "../../api/pods/fetcher.ts";
import { isRecord, parseJson } from "../../base/data.ts";
import { messageOf, UserError } from "../../base/errors.ts";
import { textOf } from "../../base/http-client.ts";
import { MINUTE, poll, SECOND, terminationSignal } from "../../base/time.ts";
import { isRejectedByApiServer, pathOf, type KubeClient } from "../../kube/client.ts";
import { Pods } from "../../kube/kinds.ts";
import { keyOf, refOf, type Ref } from "../../kube/objects.ts";
import { note } from "../output/terminal.ts";
import { kubectl } from "./findings.ts";
import { PROBE_COMMAND, PROBE_VARIABLE, type ProbeAnswer, type ProbeOrder } from "./probe-request.ts";

export const PROBE_LABEL = "cladding.dev/probe";

const DEADLINE_MS = 3 * MINUTE;

export class InterruptedError extends UserError {}

/**
 * Returns the probe pod's manifest. `executor` is the executor's environment, which gives Cladding's image
 * and the nodes where function pods may run. A running function pod (`sibling`) overrides the placement.
 */
export function probePod(
  ref: Ref,
  order: ProbeOrder,
  executor: NodeJS.ProcessEnv,
  sibling: Pod | undefined,
): Pod {
  const patch = parseJson(executor.CLADDING_RUNTIME_POD_SPEC ?? "") as Partial<PodSpec> | undefined;
  const { imagePullSecrets, nodeSelector, tolerations } = sibling?.spec ?? patch ?? {};
  const resources = { requests: { cpu: "50m", memory: "128Mi" }, limits: { cpu: "200m", memory: "128Mi" } };
  const container = {
    name: "probe",
    image: executor.FETCHER_IMAGE,
    imagePullPolicy: executor.FETCHER_IMAGE_PULL_POLICY,
    command: ["clad", PROBE_COMMAND],
    env: [{ name: PROBE_VARIABLE, value: JSON.stringify(order) }],
    resources,
    securityContext: { ...RESTRICTED, readOnlyRootFilesystem: true },
  };
  return {
    metadata: {
      ...ref,
      // The tenant's NetworkPolicy selects builder pods by the first label. The components find builders by
      // another label, so they ignore this pod. Service meshes are disabled because a sidecar accepts every
      // connection, which makes closed ports look open, and never exits.
      labels: {
        [Label.executorType]: "builder",
        [PROBE_LABEL]: "true",
        "sidecar.istio.io/inject": "false",
        "istio.io/dataplane-mode": "none",
      },
      annotations: { "linkerd.io/inject": "disabled", "sidecar.istio.io/inject": "false" },
    },
    spec: {
      containers: [container],
      // This ServiceAccount provides the image pull secrets.
      serviceAccountName: accountName("fetcher"),
      automountServiceAccountToken: false,
      enableServiceLinks: false,
      restartPolicy: "Never",
      activeDeadlineSeconds: DEADLINE_MS / SECOND,
      terminationGracePeriodSeconds: 1,
      imagePullSecrets,
      nodeSelector,
      tolerations,
    },
  };
}

/**
 * Returns a name for a probe pod. The client picks it, so that it can delete the pod even if the create
 * response is lost.
 */
export function probeRef(namespace: string): Ref {
  return { namespace, name: `cladding-probe-${randomBytes(4).toString("hex")}` };
}

export async function runPod(kube: KubeClient, pod: Pod): Promise<ProbeAnswer> {
  const ref = refOf(pod);
  const signal = terminationSignal();
  let isRefused = false;
  try {
    await kube.create(Pods, pod).catch((error: unknown) => {
      isRefused = isRejectedByApiServer(error);
      throw error;
    });
    return await answerOf(kube, ref, signal);
  } catch (error) {
    throw signal.aborted ? new InterruptedError("The audit was interrupted.") : error;
  } finally {
    if (!isRefused) await remove(kube, ref);
  }
}

export async function remove(kube: KubeClient, ref: Ref): Promise<void> {
  await kube.delete(Pods, ref, { gracePeriodSeconds: 0 }).catch((error: unknown) => {
    note(`Pod ${keyOf(ref)} is left: ${messageOf(error)}. Run: ${kubectl("delete", "Pod", ref)}`);
  });
}

async function answerOf(kube: KubeClient, ref: Ref, signal: AbortSignal): Promise<ProbeAnswer> {
  let pod: Pod | undefined;
  const hasEnded = async () => {
    pod = await kube.get(Pods, ref, { signal });
    if (!pod) throw new Error("someone has deleted its pod");
    return pod.status?.containerStatuses?.[0]?.state?.terminated ?? pod.status?.phase === "Failed";
  };
  if (!(await poll(hasEnded, { timeoutMs: DEADLINE_MS, everyMs: 250, signal })))
    throw new Error(`its pod has not ended in ${DEADLINE_MS / SECOND} s. ${troubleOf(pod)}`);
  if (!pod?.status?.containerStatuses?.[0]?.state?.terminated) throw new Error(troubleOf(pod));

  const log = await textOf(await kube.stream({ target: pathOf(Pods, ref, "log"), signal }));
  const answer = parseJson(log.split("\n").at(-1) ?? "");
  if (isRecord(answer) && [answer.controls, answer.closed, answer.metrics].every(Array.isArray))
    return answer as unknown as ProbeAnswer;
  throw new Error(
    `its pod gave no result. The install's image may be older than this command. ${log.slice(0, 200)}`,
  );
}

function troubleOf(pod: Pod | undefined): string {
  const { containerStatuses, conditions, message } = pod?.status ?? {};
  const unmet = conditions?.find(({ status }) => status === "False");
  return containerStatuses?.[0]?.state?.waiting?.message ?? message ?? unmet?.message ?? "";
}
