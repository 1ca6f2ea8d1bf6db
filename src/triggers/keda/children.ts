/**
 * Reads and writes the objects of a KEDA trigger, and distinguishes them from unrelated objects of the same
 * name.
 */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import { QueueTriggers, type QueueTrigger } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { isUpToDate } from "../../api/pods/status.ts";
import { containsFields } from "../../base/data.ts";
import { applyChild, deleteChildren, type WriteContext } from "../../kube/children.ts";
import { Deployments, manifest } from "../../kube/kinds.ts";
import { isDeleting, refOf, type Kind, type KubeObject, type Stored } from "../../kube/objects.ts";
import { parseQuantity } from "../../kube/quantity.ts";
import { authenticationRef } from "./desired.ts";
import {
  ScaledObjects,
  TriggerAuthentications,
  type ScaledObject,
  type TriggerAuthentication,
} from "./kinds.ts";

interface ObjectWithSpec extends KubeObject {
  spec?: object;
}

export interface ChildSlot<T extends ObjectWithSpec = ObjectWithSpec> {
  kind: Kind<T>;
  /**
   * The trigger's object. It is absent if no object has the name, or if the object does not belong to the
   * trigger.
   */
  current?: Stored<T>;
  /** The name of an unrelated object that has the name that the trigger needs. */
  takenBy?: string;
}

export interface ConnectorChildren {
  deployment: ChildSlot<Deployment>;
  scaledObject: ChildSlot<ScaledObject>;
  authentication: ChildSlot<TriggerAuthentication>;
}

/**
 * Reads the trigger's three objects from the API server.
 *
 * Fission does not label its objects, and a restore drops owner references, so such objects are recognized by
 * their spec. A tenant's own KEDA objects can have the same spec, so a KEDA object is recognized only if the
 * connector's Deployment exists.
 */
export async function fetchChildren(
  { kube, signal }: WriteContext,
  trigger: Stored<QueueTrigger>,
): Promise<ConnectorChildren> {
  const ref = refOf(trigger);
  const find = async <T extends ObjectWithSpec>(
    kind: Kind<T>,
    hasShape: (object: T) => unknown,
    at = ref,
  ) => {
    const current = await kube.get(kind, at, { signal });
    const { labels, ownerReferences = [] } = current?.metadata ?? {};
    const isOwned =
      ownerReferences.length > 0
        ? ownerReferences.some(({ kind, name }) => kind === QueueTriggers.kind && name === ref.name)
        : labels?.[Label.connector] === ref.name || (current && hasShape(current));
    return current && !isOwned ? { kind, takenBy: at.name } : { kind, current };
  };

  const deployment = await find(Deployments, ({ spec }) => {
    const env = spec?.template.spec?.containers.find(({ name }) => name === ref.name)?.env;
    const valueOf = (variable: string) => env?.find(({ name }) => name === variable)?.value;
    return valueOf("SOURCE_NAME") === ref.name && valueOf("HTTP_ENDPOINT")?.includes("/fission-function/");
  });
  const { messageQueueType, secret } = trigger.spec;
  const [scaledObject, authentication] = await Promise.all([
    find(
      ScaledObjects,
      ({ spec }) =>
        deployment.current &&
        (spec.scaleTargetRef.kind || Deployments.kind) === Deployments.kind &&
        containsFields(spec, { scaleTargetRef: { name: ref.name }, triggers: [{ type: messageQueueType }] }),
    ),
    find(
      TriggerAuthentications,
      ({ spec: { secretTargetRef = [], ...otherSources } }) =>
        deployment.current &&
        secretTargetRef.length > 0 &&
        Object.keys(otherSources).length === 0 &&
        secretTargetRef.every((each) => each.name === secret && each.key === each.parameter),
      authenticationRef(ref),
    ),
  ]);
  return { deployment, scaledObject, authentication };
}

export function matchesDesired(current: ObjectWithSpec | undefined, desired: ObjectWithSpec): boolean {
  // The API server drops empty values and rewrites quantities.
  const same = (a: unknown, b: unknown) => a === b || (!a && !b) || parseQuantity(a) === parseQuantity(b);
  return (
    isUpToDate(current, desired) &&
    containsFields(current?.metadata?.labels, desired.metadata?.labels) &&
    containsFields(current?.spec, desired.spec, same)
  );
}

/**
 * Creates or updates one object, or deletes it if `desired` is absent. It throws if the API server rejects
 * the object.
 */
export async function syncChild<T extends ObjectWithSpec>(
  writes: WriteContext,
  { kind, current }: ChildSlot<T>,
  desired: T | undefined,
): Promise<void> {
  if (!desired) return deleteChildren(writes, kind, current ? [current] : []);
  const { kube, signal } = writes;
  const result = await applyChild<T>(writes, {
    desired: manifest(kind, desired),
    current,
    isUpToDate: (existing) => isDeleting(existing) || matchesDesired(existing, desired),
    // A create fails if the name is taken.
    beforeCreate: undefined,
    // A server-side apply would leave the fields that Fission set. An update also fails if the object has changed.
    write: () =>
      current
        ? kube.update(kind, withDesiredSpec(current, desired), { signal })
        : kube.create(kind, desired, { signal }),
  });
  if (result.outcome === "rejected") throw result.error;
}

/** Returns `current` with the desired owner and spec. It keeps `replicas`, which KEDA sets. */
function withDesiredSpec<T extends ObjectWithSpec>(current: Stored<T>, desired: T): Stored<T> {
  const metadata = {
    ...current.metadata,
    labels: { ...current.metadata.labels, ...desired.metadata?.labels },
    annotations: { ...current.metadata.annotations, ...desired.metadata?.annotations },
    ownerReferences: desired.metadata?.ownerReferences,
  };
  const { replicas } = (current.spec ?? {}) as { replicas?: number };
  return { ...current, metadata, spec: { ...desired.spec, replicas } };
}
