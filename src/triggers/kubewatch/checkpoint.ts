/** What a KubernetesWatchTrigger follows, and how far its events have been delivered. */
import { WatchTriggers, type WatchTrigger } from "../../api/kinds.ts";
import { ignoreStatus, type KubeClient, type Scope, type Snapshot } from "../../kube/client.ts";
import { findCondition } from "../../kube/conditions.ts";
import { defineKind, Pods, Services } from "../../kube/kinds.ts";
import { namespaceOf, refOf, selector, type Kind, type Stored } from "../../kube/objects.ts";

export type Position = NonNullable<NonNullable<WatchTrigger["status"]>["position"]>;

export interface Subject {
  kind: Kind;
  scope: Scope;
  /** Where it stands when nothing has been delivered. */
  beginning: Position;
}

export const WATCHABLE: Kind[] = [
  Pods,
  Services,
  defineKind("v1", "ReplicationController"),
  defineKind("batch/v1", "Job"),
];

/** `undefined` for one that asks for another kind, or another namespace than its own. */
export function subjectOf(trigger: Stored<WatchTrigger>): Subject | undefined {
  const { type, namespace, labelselector = {} } = trigger.spec;
  const kind = WATCHABLE.find((each) => each.kind.toLowerCase() === type.toLowerCase());
  if (!kind || namespace !== namespaceOf(trigger)) return undefined;
  const labelSelector = selector(labelselector);
  const of = `${kind.kind} ${labelSelector}`.trim();
  const beginning = { uid: trigger.metadata.uid, of, resourceVersion: "0", time: "1970-01-01T00:00:00Z" };
  return { kind, scope: { namespace, labelSelector }, beginning };
}

/** The position once these objects have been delivered, as they were at this version. */
export function past(position: Position, { items, resourceVersion }: Snapshot<Stored>): Position {
  const time = items.map(createdAt).reduce((a, b) => (a > b ? a : b), position.time);
  return { ...position, resourceVersion, time };
}

export function createdAt({ metadata }: Stored): string {
  return metadata.creationTimestamp ?? "";
}

/** Where the trigger goes on. It is in its status by the time that this resolves. */
export async function takeUp(
  kube: KubeClient,
  trigger: Stored<WatchTrigger>,
  subject: Subject,
  signal: AbortSignal,
): Promise<Position> {
  const { kind, scope, beginning } = subject;
  const latest = await kube.get(WatchTriggers, refOf(trigger), { signal });
  const saved = latest?.status?.position;
  if (saved?.uid === beginning.uid && saved.of === beginning.of) return saved;
  // Fission has delivered what there is, and keeps no position.
  const isInherited = !saved && findCondition(latest, "Subscribed")?.status === "True";
  const position = isInherited
    ? past(beginning, await kube.list(kind, { ...scope, metadataOnly: true }, { signal }))
    : beginning;
  await savePosition(kube, trigger, position);
  return position;
}

export async function savePosition(
  kube: KubeClient,
  trigger: Stored<WatchTrigger>,
  position: Position,
): Promise<void> {
  // The UID makes it fail on a successor of the same name, which has a position of its own.
  const patch = { metadata: { uid: position.uid }, status: { position } };
  await kube
    .patch(WatchTriggers, refOf(trigger), patch, { subresource: "status" })
    .catch(ignoreStatus(404, 409, 422));
}
