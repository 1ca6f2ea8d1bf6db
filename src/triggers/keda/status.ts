/** Derives a KEDA trigger's condition from the status of its Deployment and its ScaledObject. */

import { replicaFailureOf } from "../../api/pods/status.ts";
import { findCondition, progressing, ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import { keyOf, namespaceOf, refOf } from "../../kube/objects.ts";
import type { ConnectorChildren } from "./children.ts";

const STAN_REMOVED =
  "KEDA 2.19 and later cannot scale stan (NATS Streaming). Move the trigger to nats-jetstream, or keep KEDA 2.18.";

export function connectorCondition(
  { deployment, scaledObject }: ConnectorChildren,
  type: string,
): ConditionState {
  const { current } = deployment;
  const replicaFailure = replicaFailureOf(current);
  if (replicaFailure)
    return stalled("PodsRefused", `Kubernetes rejects the connector's pods: ${replicaFailure}`);
  if (!current || !scaledObject.current)
    return progressing("Starting", "Cladding is creating the connector.");

  const scaler = findCondition(scaledObject.current, "Ready");
  if (scaler?.status === "False")
    return stalled(
      "ScalerFailed",
      `${type === "stan" ? `${STAN_REMOVED} ` : ""}KEDA says: ${scaler.message}`,
    );
  if (current.status?.conditions?.some(({ reason }) => reason === "ProgressDeadlineExceeded")) {
    const command = `kubectl describe pods -n ${namespaceOf(current)} -l app=${current.metadata.name}`;
    return stalled("ConnectorFailing", `The connector's pods do not start. See why with "${command}".`);
  }
  return scaler?.status === "True"
    ? ready("Subscribed", `KEDA scales the connector ${keyOf(refOf(current))}.`)
    : progressing(
        "WaitingForKeda",
        "KEDA has not processed the ScaledObject yet. If this lasts, check that KEDA's operator is running.",
      );
}
