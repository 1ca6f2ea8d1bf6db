/** Builds the conditions of a KEDA trigger. All functions here are pure. */

import type { QueueTrigger } from "../../api/kinds.ts";
import { replicaFailureOf } from "../../api/pods/status.ts";
import { isBrokerType } from "../../api/queues.ts";
import { findCondition, progressing, ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import { keyOf, namespaceOf, refOf, type Ref } from "../../kube/objects.ts";
import type { ConnectorChildren } from "./children.ts";

const STAN_REMOVED =
  "KEDA 2.19 and later cannot scale stan (NATS Streaming). Move the trigger to nats-jetstream, or keep KEDA 2.18.";

export function noConnector(trigger: QueueTrigger): ConditionState {
  const message = `This install has no KEDA connector for "${trigger.spec.messageQueueType ?? ""}". See the chart's mqt_keda.`;
  return stalled("NoConnector", message + builtInHint(trigger));
}

export function kedaMissing(trigger: QueueTrigger): ConditionState {
  const message = "KEDA is not installed. An administrator can install it from keda.sh.";
  return stalled("KedaMissing", message + builtInHint(trigger));
}

/** Returns a sentence that suggests the built-in consumer, if that consumer supports the trigger's broker. */
function builtInHint(trigger: QueueTrigger): string {
  if (!isBrokerType(trigger.spec.messageQueueType)) return "";
  const { namespace, name } = refOf(trigger);
  const command = `clad mqtrigger update -n ${namespace} --name ${name} --mqtkind fission`;
  return ` The built-in consumer needs no KEDA: run "${command}".`;
}

export function secretReserved(name: string): ConditionState {
  const message = `Secret ${name} holds Cladding's keys. Name another Secret in spec.secret.`;
  return stalled("SecretReserved", message);
}

export function secretNotFound(secret: Ref): ConditionState {
  return stalled("SecretNotFound", `Create Secret ${keyOf(secret)}, or change spec.secret.`);
}

/** Returns a condition if an unrelated object has a name that the trigger needs. */
export function nameConflict(children: ConnectorChildren, trigger: QueueTrigger): ConditionState | undefined {
  const { deployment, scaledObject, authentication } = children;
  const needed = [deployment, scaledObject, ...(trigger.spec.secret ? [authentication] : [])];
  const taken = needed.find((each) => each.takenBy);
  if (!taken) return undefined;
  const message = `${taken.kind.kind} ${taken.takenBy} already exists and does not belong to this trigger. Delete it, or give the trigger another name.`;
  return stalled("NameTaken", message);
}

/** Derives the trigger's condition from the status of its Deployment and its ScaledObject. */
export function connectorCondition(children: ConnectorChildren, type: string): ConditionState {
  const [current, scaledObject] = [children.deployment.current, children.scaledObject.current];
  const replicaFailure = replicaFailureOf(current);
  if (replicaFailure)
    return stalled("PodsRefused", `Kubernetes rejects the connector's pods: ${replicaFailure}`);
  if (!current || !scaledObject) return progressing("Starting", "Cladding is creating the connector.");

  const scaler = findCondition(scaledObject, "Ready");
  const hint = type === "stan" ? `${STAN_REMOVED} ` : "";
  if (scaler?.status === "False") return stalled("ScalerFailed", `${hint}KEDA says: ${scaler.message}`);
  if (current.status?.conditions?.some(({ reason }) => reason === "ProgressDeadlineExceeded")) {
    const command = `kubectl describe pods -n ${namespaceOf(current)} -l app=${current.metadata.name}`;
    return stalled("ConnectorFailing", `The connector's pods do not start. See why with "${command}".`);
  }
  if (scaler?.status === "True")
    return ready("Subscribed", `KEDA scales the connector ${keyOf(refOf(current))}.`);
  const fix = "If this lasts, check that KEDA's operator is running.";
  return progressing("WaitingForKeda", `KEDA has not processed the ScaledObject yet. ${fix}`);
}
