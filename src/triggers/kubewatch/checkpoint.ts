/**
 * Works out what a KubernetesWatchTrigger watches, and stores in `status.position` how far its events have
 * been delivered.
 */

import { WatchTriggers, type WatchTrigger } from "../../api/kinds.ts";
import { ignoreStatus, type KubeClient, type Scope, type Snapshot } from "../../kube/client.ts";
import { findCondition } from "../../kube/conditions.ts";
import { defineKind, Pods, Services } from "../../kube/kinds.ts";
import { namespaceOf, refOf, selector, type Kind, type Stored } from "../../kube/objects.ts";

export type Checkpoint = NonNullable<NonNullable<WatchTrigger["status"]>["position"]>;

export interface WatchTarget {
  kind: Kind;
  scope: Scope;
  /** The checkpoint of a trigger that has delivered nothing yet. */
  initial: Checkpoint;
}

export const WATCHABLE_KINDS: Kind[] = [
  Pods,
  Services,
  defineKind("v1", "ReplicationController"),
  defineKind("batch/v1", "Job"),
];

/** Returns what the trigger watches, or `undefined` if it names an unsupported kind or another namespace. */
export function watchTargetOf(trigger: Stored<WatchTrigger>): WatchTarget | undefined {
  const { type, namespace, labelselector = {} } = trigger.spec;
  const kind = WATCHABLE_KINDS.find((each) => each.kind.toLowerCase() === type.toLowerCase());
  if (!kind || namespace !== namespaceOf(trigger)) return undefined;
  const labelSelector = selector(labelselector);
  const of = `${kind.kind} ${labelSelector}`.trim();
  const initial = { uid: trigger.metadata.uid, of, resourceVersion: "0", time: "1970-01-01T00:00:00Z" };
  return { kind, scope: { namespace, labelSelector }, initial };
}

/** Returns the checkpoint after the objects of this snapshot have been delivered. */
export function advance(position: Checkpoint, { items, resourceVersion }: Snapshot<Stored>): Checkpoint {
  const time = items.map(createdAt).reduce((a, b) => (a > b ? a : b), position.time);
  return { ...position, resourceVersion, time };
}

export function createdAt({ metadata }: Stored): string {
  return metadata.creationTimestamp ?? "";
}

/**
 * Returns the checkpoint from which the trigger continues. A new checkpoint is saved before it is returned.
 */
export async function loadCheckpoint(
  kube: KubeClient,
  trigger: Stored<WatchTrigger>,
  target: WatchTarget,
  signal: AbortSignal,
): Promise<Checkpoint> {
  const { kind, scope, initial } = target;
  const latest = await kube.get(WatchTriggers, refOf(trigger), { signal });
  const saved = latest?.status?.position;
  if (saved?.uid === initial.uid && saved.of === initial.of) return saved;
  // Fission stores no checkpoint, but it has already delivered the objects that exist.
  const wasServedByFission = !saved && findCondition(latest, "Subscribed")?.status === "True";
  const position = wasServedByFission
    ? advance(initial, await kube.list(kind, { ...scope, metadataOnly: true }, { signal }))
    : initial;
  await saveCheckpoint(kube, trigger, position);
  return position;
}

export async function saveCheckpoint(
  kube: KubeClient,
  trigger: Stored<WatchTrigger>,
  position: Checkpoint,
): Promise<void> {
  // The UID makes the patch fail on a new trigger of the same name, which has its own checkpoint.
  const patch = { metadata: { uid: position.uid }, status: { position } };
  await kube
    .patch(WatchTriggers, refOf(trigger), patch, { subresource: "status" })
    .catch(ignoreStatus(404, 409, 422));
}
