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
import { warnOnce } from "../output/terminal.ts";
import { kubectlCommand } from "./findings.ts";
import { PROBE_COMMAND, PROBE_VARIABLE, type ProbeResult, type ProbeRequest } from "./probe-request.ts";

export const PROBE_LABEL = "cladding.dev/probe";

const DEADLINE_MS = 3 * MINUTE;

export class InterruptedError extends UserError {}

/**
 * Returns the probe pod's manifest. `executor` is the executor's environment, which gives Cladding's image
 * and the nodes where function pods may run. A running function pod (`sibling`) overrides the placement.
 */
export function probePod(
  ref: Ref,
  request: ProbeRequest,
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
    env: [{ name: PROBE_VARIABLE, value: JSON.stringify(request) }],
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

export async function runProbePod(kube: KubeClient, pod: Pod): Promise<ProbeResult> {
  const ref = refOf(pod);
  const signal = terminationSignal();
  let isRejected = false;
  try {
    await kube.create(Pods, pod).catch((error: unknown) => {
      isRejected = isRejectedByApiServer(error);
      throw error;
    });
    return await waitForResult(kube, ref, signal);
  } catch (error) {
    throw signal.aborted ? new InterruptedError("The audit was interrupted.") : error;
  } finally {
    if (!isRejected) await deleteProbePod(kube, ref);
  }
}

export async function deleteProbePod(kube: KubeClient, ref: Ref): Promise<void> {
  await kube.delete(Pods, ref, { gracePeriodSeconds: 0 }).catch((error: unknown) => {
    warnOnce(
      `Pod ${keyOf(ref)} could not be deleted: ${messageOf(error)}. Run: ${kubectlCommand("delete", "Pod", ref)}`,
    );
  });
}

async function waitForResult(kube: KubeClient, ref: Ref, signal: AbortSignal): Promise<ProbeResult> {
  let pod: Pod | undefined;
  const hasEnded = async () => {
    pod = await kube.get(Pods, ref, { signal });
    if (!pod) throw new Error("its pod was deleted.");
    return pod.status?.containerStatuses?.[0]?.state?.terminated ?? pod.status?.phase === "Failed";
  };
  if (!(await poll(hasEnded, { timeoutMs: DEADLINE_MS, everyMs: 250, signal })))
    throw new Error(`its pod did not finish within ${DEADLINE_MS / SECOND} s. ${podFailureOf(pod)}`);
  if (!pod?.status?.containerStatuses?.[0]?.state?.terminated) throw new Error(podFailureOf(pod));

  const log = await textOf(await kube.stream({ target: pathOf(Pods, ref, "log"), signal }));
  const result = parseJson(log.split("\n").at(-1) ?? "");
  if (isRecord(result) && [result.controls, result.closed, result.metrics].every(Array.isArray))
    return result as unknown as ProbeResult;
  throw new Error(
    `its pod printed no result. The installed image may be older than this command. ${log.slice(0, 200)}`,
  );
}

function podFailureOf(pod: Pod | undefined): string {
  const { containerStatuses, conditions, message } = pod?.status ?? {};
  const unmet = conditions?.find(({ status }) => status === "False");
  return containerStatuses?.[0]?.state?.waiting?.message ?? message ?? unmet?.message ?? "";
}
