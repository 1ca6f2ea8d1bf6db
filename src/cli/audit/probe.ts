/**
 * Tests that the NetworkPolicies are enforced. A pod in a tenant's namespace tries to connect to ports of
 * Cladding's pods that must be closed to it.
 */

import type { Pod } from "kubernetes-types/core/v1.js";
import { FUNCTION_POLICY } from "../../api/rbac-rules.ts";
import { executorOf, isReady, portOf } from "../../api/function-pods.ts";
import { COMPONENTS, FETCHER_CONTAINER, Label, Port, type Component } from "../../api/names.ts";
import { messageOf } from "../../base/errors.ts";
import { SECOND } from "../../base/time.ts";
import type { KubeClient } from "../../kube/client.ts";
import { findCondition } from "../../kube/conditions.ts";
import { Pods } from "../../kube/kinds.ts";
import { PORT_MAP_CONDITION } from "../../kube/address-resolver.ts";
import { isDeleting, keyOf, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { variablesIn } from "../../component/env.ts";
import { warnOnce } from "../output/terminal.ts";
import { breach, notice, abbreviateList, unchecked, type Finding } from "./findings.ts";
import { closedPortsOf } from "./network.ts";
import type { ProbeResult, ProbeRequest, ProbeTarget } from "./probe-request.ts";
import {
  InterruptedError,
  PROBE_LABEL,
  probePod,
  probeRef,
  deleteProbePod,
  runProbePod,
} from "./probe-pod.ts";
import { mapLimited } from "./namespaced-list.ts";
import type { AuditedTenant, ClusterSnapshot } from "./snapshot.ts";
import { isPackedPod, workersOf } from "../../api/workers.ts";

export interface ProbeReport {
  /** The namespace of the probe pod. */
  from: string;
  connections: {
    pod: string;
    port: number;
    expected: "connected" | "refused";
    /**
     * `unknown` if the target pod changed during the probe, because a deleted pod also refuses connections.
     */
    outcome: "connected" | "refused" | "unknown";
  }[];
  findings: Finding[];
}

interface PodPort {
  pod: Stored<Pod>;
  port: number;
  isOfWorker?: boolean;
}

type ProbePlan = Record<keyof ProbeResult, PodPort[]>;

/** The most function pods to probe. Their addresses must fit into one environment variable. */
const MAX_FUNCTION_PODS = 250;

export async function probeNetwork(kube: KubeClient, snapshot: ClusterSnapshot): Promise<ProbeReport> {
  const isServed = ({ object }: AuditedTenant) => findCondition(object ?? {}, "Ready")?.status === "True";
  const source = snapshot.audited.find(isServed) ?? snapshot.audited[0];
  const from = source?.object?.status?.functionNamespace || (source?.name ?? "");
  const notRun = (cause: string) => ({
    from,
    connections: [],
    findings: [unchecked("probe", `The probe did not run: ${cause}`)],
  });
  if (!source) return notRun("there is no tenant to start its pod in.");
  if (!snapshot.components || !snapshot.componentPods)
    return notRun(`you may not list Deployments and pods in ${snapshot.controlPlane}.`);
  const { plan, findings } = planOf(from, snapshot);
  if (plan.controls.length === 0)
    return notRun("no router is ready. The probe needs one to confirm that its pod has a network.");

  const tenantPods = snapshot.pods(from) ?? [];
  for (const abandoned of tenantPods.filter(isAbandoned)) await deleteProbePod(kube, refOf(abandoned));
  const ref = probeRef(from);
  const pod = probePod(
    ref,
    requestOf(plan),
    variablesIn(snapshot.components.executor),
    tenantPods.find(isFunctionPod),
  );
  warnOnce(`Trying connections from pod ${keyOf(ref)}.`);
  let result: ProbeResult;
  try {
    result = await runProbePod(kube, pod);
  } catch (error) {
    if (error instanceof InterruptedError) throw error;
    return notRun(messageOf(error));
  }
  const report = evaluateProbe(from, plan, result, await changedAmong(kube, plan.closed));
  return { ...report, findings: [...report.findings, ...findings] };
}

/**
 * Returns whether a killed audit left this pod behind. A pod that ended recently may belong to an audit that
 * still runs.
 */
function isAbandoned({ metadata, status }: Pod): boolean {
  const endedAt = Date.parse(status?.containerStatuses?.[0]?.state?.terminated?.finishedAt ?? "");
  return metadata?.labels?.[PROBE_LABEL] === "true" && Date.now() - endedAt > 600 * SECOND;
}

/**
 * Returns whether the probe may connect to this pod. A host-network pod has its node's address, which the
 * probe must not contact.
 */
function isListeningPod(pod: Pod): boolean {
  return isReady(pod) && !isDeleting(pod) && !pod.spec?.hostNetwork && Boolean(pod.status?.podIP);
}

function isFunctionPod(pod: Pod): boolean {
  return executorOf(pod) !== "builder" && isListeningPod(pod);
}

/** In a packed pod only workers listen, and a port on which nothing listens would count as closed. */
function functionPortOf(pod: Stored<Pod>): PodPort[] {
  if (!isPackedPod(pod)) return [{ pod, port: portOf(pod) }];
  return workersOf(pod)
    .slice(0, 1)
    .map((worker) => ({ pod, port: portOf(worker), isOfWorker: true }));
}

function planOf(from: string, snapshot: ClusterSnapshot): { plan: ProbePlan; findings: Finding[] } {
  const podsOf = (component: Component) =>
    (snapshot.componentPods ?? []).filter(
      (pod) => pod.metadata.labels?.[Label.component] === component && isListeningPod(pod),
    );
  const podPorts = (pods: Stored<Pod>[], ports: number[]) =>
    pods.flatMap((pod) => ports.map((port) => ({ pod, port })));
  const { pods, findings } = functionPodsToTry(from, snapshot);
  const hasFetcher = ({ spec }: Pod) => spec?.containers.some(({ name }) => name === FETCHER_CONTAINER);
  const plan = {
    controls: podPorts(podsOf("router").slice(0, 10), [Port.routerPublic]),
    closed: [
      ...pods.flatMap((pod) => [
        ...functionPortOf(pod),
        ...podPorts([pod], hasFetcher(pod) ? [Port.fetcher] : []),
      ]),
      ...COMPONENTS.flatMap((component) =>
        podPorts(podsOf(component).slice(0, 10), closedPortsOf(component)),
      ),
    ],
    metrics: COMPONENTS.flatMap((component) => podPorts(podsOf(component).slice(0, 1), [Port.health])),
  };
  return { plan, findings };
}

/**
 * Picks one function pod of each tenant, and one on each node, because each node enforces policies
 * separately.
 */
function functionPodsToTry(
  from: string,
  snapshot: ClusterSnapshot,
): { pods: Stored<Pod>[]; findings: Finding[] } {
  const tenants = snapshot.tenants ?? snapshot.audited;
  // A tenant may add a NetworkPolicy that opens its functions to its own pods. Those functions are not
  // probed.
  const isClosedToItself = (namespace: string) =>
    snapshot.networkPolicies(namespace)?.every(({ metadata }) => metadata.name === FUNCTION_POLICY);
  const namespaces = tenants.flatMap(({ namespaces: own }) =>
    own.includes(from) ? own.filter(isClosedToItself) : own,
  );
  const all = namespaces.flatMap((namespace) => snapshot.pods(namespace)?.filter(isFunctionPod) ?? []);
  const onePer = (key: (pod: Pod) => string | undefined) =>
    new Map(all.map((pod) => [key(pod), pod])).values();
  const pods = [...new Set([...onePer(({ spec }) => spec?.nodeName), ...onePer(namespaceOf)])];

  const findings = [];
  if (!snapshot.tenants || namespaces.some((namespace) => !snapshot.pods(namespace)))
    findings.push(unchecked("probe", "You may not list every tenant's pods, so some were not probed."));
  else if (pods.length === 0) findings.push(notice("probe", "No function pod is ready, so none was probed."));
  if (pods.length > MAX_FUNCTION_PODS)
    findings.push(
      notice("probe", `The probe tested only ${MAX_FUNCTION_PODS} of ${pods.length} function pods.`),
    );
  return { pods: pods.slice(0, MAX_FUNCTION_PODS), findings };
}

function requestOf({ controls, closed, metrics }: ProbePlan): ProbeRequest {
  const targetOf = ({ pod: { status }, port, isOfWorker }: PodPort): ProbeTarget => {
    const mapped = status?.conditions?.find(({ type }) => type === PORT_MAP_CONDITION);
    const conditions = mapped && [{ type: mapped.type, status: mapped.status, message: mapped.message }];
    return { status: { podIP: status?.podIP, conditions }, port, isOfWorker };
  };
  return {
    controls: controls.map(targetOf),
    closed: closed.map(targetOf),
    metrics: metrics.map(targetOf),
    startMs: 30 * SECOND,
    settleMs: 10 * SECOND,
  };
}

/** Returns the pods that were deleted or restarted since they were listed, or whose probed worker has stopped. */
async function changedAmong(kube: KubeClient, targets: PodPort[]): Promise<Set<Pod>> {
  const instanceIdOf = ({ metadata, status }: Pod) =>
    [
      metadata?.uid,
      status?.podIP,
      ...(status?.containerStatuses ?? []).map((each) => each.containerID),
    ].join();
  const changed = await mapLimited([...new Set(targets.map(({ pod }) => pod))], async (pod) => {
    const now = await kube.get(Pods, refOf(pod)).catch(() => undefined);
    const ports = now ? workersOf(now).map(portOf) : [];
    const hasWorker = targets.every(
      (each) => each.pod !== pod || !each.isOfWorker || ports.includes(each.port),
    );
    return now && hasWorker && isListeningPod(now) && instanceIdOf(now) === instanceIdOf(pod) ? [] : [pod];
  });
  return new Set(changed.flat());
}

/** Turns the probe pod's result into a report with findings. */
export function evaluateProbe(
  from: string,
  plan: ProbePlan,
  result: ProbeResult,
  changed: Set<Pod>,
): ProbeReport {
  const nameOf = ({ pod, port }: PodPort) => `${keyOf(refOf(pod))}:${port}`;
  const hasControl = result.controls.includes(true);
  const row = ({ pod, port }: PodPort, expected: "connected" | "refused", connected: boolean | undefined) => {
    const isConclusive =
      expected === "connected" || (!changed.has(pod) && connected !== undefined && (connected || hasControl));
    const outcome = isConclusive ? (connected ? "connected" : "refused") : "unknown";
    return { pod: keyOf(refOf(pod)), port, expected, outcome } as const;
  };
  const closed = plan.closed.map((target, i) => row(target, "refused", result.closed[i]));
  const withOutcome = (outcome: string) =>
    plan.closed.filter((_, i) => closed[i]?.outcome === outcome).map(nameOf);
  const leaking = plan.metrics.filter((_, i) => result.metrics[i] === "names tenants").map(nameOf);
  const [open, unknown] = [withOutcome("connected"), withOutcome("unknown")];

  const findings = [];
  if (open.length > 0) {
    const fix =
      withOutcome("refused").length === 0
        ? "If no NetworkPolicy is reported missing, the network does not enforce them. Use a network plugin that does, such as Calico or Cilium. The embedded cluster enforces none."
        : "Fix the NetworkPolicies that this audit reports. If it reports none, check that the network plugin runs on those pods' nodes.";
    const message = `A pod in ${from} connected to ${open.length} of ${closed.length} ports that must be closed to it: ${abbreviateList(open)}.`;
    findings.push(breach("probe", message, fix));
  }
  if (leaking.length > 0) {
    const message = `A pod in ${from} read tenants' names or usage without credentials, from ${abbreviateList(leaking)}.`;
    findings.push(
      breach(
        "metrics",
        message,
        "Upgrade the chart, so that the components require the token in Secret cladding-metrics.",
      ),
    );
  }
  if (!hasControl) {
    const message = `A pod in ${from} could not connect to the router, so its other failed connections prove nothing. Check that namespace's egress policies.`;
    findings.push(unchecked("probe", message));
  } else if (unknown.length > 0) {
    findings.push(
      notice(
        "probe",
        `These pods changed during the probe, so their result is unknown: ${abbreviateList(unknown)}.`,
      ),
    );
  }
  const controls = plan.controls.map((target, i) => row(target, "connected", result.controls[i]));
  return { from, connections: [...controls, ...closed], findings };
}
