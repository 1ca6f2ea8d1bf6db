import { replicaFailureOf } from "../../api/pods/status.ts";
import { findCondition, progressing, ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import { keyOf, namespaceOf, refOf } from "../../kube/objects.ts";
import type { Children } from "./children.ts";

const STAN_REMOVED =
  "KEDA 2.19 and later cannot scale stan (NATS Streaming). Move the trigger to nats-jetstream, or keep KEDA 2.18.";

/** What Kubernetes and KEDA say of a trigger's objects. */
export function connectorVerdict({ deployment, scaledObject }: Children, type: string): ConditionState {
  const { live } = deployment;
  const refusal = replicaFailureOf(live);
  if (refusal) return stalled("PodsRefused", `Kubernetes refuses the connector's pods: ${refusal}`);
  if (!live || !scaledObject.live) return progressing("Starting", "The connector is being made.");

  const scaler = findCondition(scaledObject.live, "Ready");
  if (scaler?.status === "False")
    return stalled(
      "ScalerFailed",
      `${type === "stan" ? `${STAN_REMOVED} ` : ""}KEDA says: ${scaler.message}`,
    );
  if (live.status?.conditions?.some(({ reason }) => reason === "ProgressDeadlineExceeded")) {
    const look = `kubectl describe pods -n ${namespaceOf(live)} -l app=${live.metadata.name}`;
    return stalled("ConnectorFailing", `The connector's pods do not start. See why with "${look}".`);
  }
  return scaler?.status === "True"
    ? ready("Subscribed", `KEDA scales the connector ${keyOf(refOf(live))}.`)
    : progressing("WaitingForKeda", "KEDA has yet to take up the ScaledObject. Is its operator running?");
}
