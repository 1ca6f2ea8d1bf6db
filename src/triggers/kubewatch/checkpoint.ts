/** What a KubernetesWatchTrigger follows, and how far its events have been delivered. */
import { WatchTriggers, type WatchTrigger } from "../../api/kinds.ts";
import { ignoreStatus, type KubeClient, type Scope, type Snapshot } from "../../kube/client.ts";
import { findCondition } from "../../kube/conditions.ts";
import { defineKind, Pods, Services } from "../../kube/kinds.ts";
import { namespaceOf, refOf, selector, type Kind, type Stored } from "../../kube/objects.ts";

export type Checkpoint = NonNullable<NonNullable<WatchTrigger["status"]>["position"]>;

export interface WatchTarget {
  kind: Kind;
  scope: Scope;
  /** Where it stands when nothing has been delivered. */
  initial: Checkpoint;
}

export const WATCHABLE_KINDS: Kind[] = [
  Pods,
  Services,
  defineKind("v1", "ReplicationController"),
  defineKind("batch/v1", "Job"),
];

/** `undefined` for one that asks for another kind, or another namespace than its own. */
export function watchTargetOf(trigger: Stored<WatchTrigger>): WatchTarget | undefined {
  const { type, namespace, labelselector = {} } = trigger.spec;
  const kind = WATCHABLE_KINDS.find((each) => each.kind.toLowerCase() === type.toLowerCase());
  if (!kind || namespace !== namespaceOf(trigger)) return undefined;
  const labelSelector = selector(labelselector);
  const of = `${kind.kind} ${labelSelector}`.trim();
  const initial = { uid: trigger.metadata.uid, of, resourceVersion: "0", time: "1970-01-01T00:00:00Z" };
  return { kind, scope: { namespace, labelSelector }, initial };
}

/** The position once these objects have been delivered, as they were at this version. */
export function advance(position: Checkpoint, { items, resourceVersion }: Snapshot<Stored>): Checkpoint {
  const time = items.map(createdAt).reduce((a, b) => (a > b ? a : b), position.time);
  return { ...position, resourceVersion, time };
}

export function createdAt({ metadata }: Stored): string {
  return metadata.creationTimestamp ?? "";
}

/** Where the trigger goes on. It is in its status by the time that this resolves. */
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
  // Fission has delivered what there is, and keeps no position.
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
  // The UID makes it fail on a successor of the same name, which has a position of its own.
  const patch = { metadata: { uid: position.uid }, status: { position } };
  await kube
    .patch(WatchTriggers, refOf(trigger), patch, { subresource: "status" })
    .catch(ignoreStatus(404, 409, 422));
}
