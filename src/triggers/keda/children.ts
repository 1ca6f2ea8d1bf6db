/** Reads and writes a KEDA trigger's objects, and tells them from others of the same name. */
import type { Deployment } from "kubernetes-types/apps/v1.js";
import { QueueTriggers, type QueueTrigger } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { isUpToDate } from "../../api/pods/status.ts";
import { containsFields } from "../../base/data.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Deployments } from "../../kube/kinds.ts";
import { isDeleting, refOf, type Kind, type KubeObject, type Stored } from "../../kube/objects.ts";
import { parseQuantity } from "../../kube/quantity.ts";
import { authenticationRef } from "./desired.ts";
import {
  ScaledObjects,
  TriggerAuthentications,
  type ScaledObject,
  type TriggerAuthentication,
} from "./kinds.ts";

export interface Pass {
  kube: KubeClient;
  signal: AbortSignal;
}

interface Specified extends KubeObject {
  spec?: object;
}

export interface Child<T extends Specified = Specified> {
  kind: Kind<T>;
  /** Absent if there is none, or if it is somebody else's. */
  live?: Stored<T>;
  /** The name of somebody else's object that stands in its place. */
  takenBy?: string;
}

export interface Children {
  deployment: Child<Deployment>;
  scaledObject: Child<ScaledObject>;
  authentication: Child<TriggerAuthentication>;
}

/**
 * Fission puts no label on its objects, and a restore drops their owners. Those are known by their shape. A tenant's own
 * KEDA objects can have the same shape, so theirs counts only beside a connector's Deployment.
 */
export async function childrenOf({ kube, signal }: Pass, trigger: Stored<QueueTrigger>): Promise<Children> {
  const ref = refOf(trigger);
  const find = async <T extends Specified>(kind: Kind<T>, hasShape: (object: T) => unknown, at = ref) => {
    const live = await kube.get(kind, at, { signal });
    const { labels, ownerReferences = [] } = live?.metadata ?? {};
    const isOurs =
      ownerReferences.length > 0
        ? ownerReferences.some(({ kind, name }) => kind === QueueTriggers.kind && name === ref.name)
        : labels?.[Label.connector] === ref.name || (live && hasShape(live));
    return live && !isOurs ? { kind, takenBy: at.name } : { kind, live };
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
        deployment.live &&
        (spec.scaleTargetRef.kind || Deployments.kind) === Deployments.kind &&
        containsFields(spec, { scaleTargetRef: { name: ref.name }, triggers: [{ type: messageQueueType }] }),
    ),
    find(
      TriggerAuthentications,
      ({ spec: { secretTargetRef = [], ...otherSources } }) =>
        deployment.live &&
        secretTargetRef.length > 0 &&
        Object.keys(otherSources).length === 0 &&
        secretTargetRef.every((each) => each.name === secret && each.key === each.parameter),
      authenticationRef(ref),
    ),
  ]);
  return { deployment, scaledObject, authentication };
}

export function isCurrent(live: Specified | undefined, wanted: Specified): boolean {
  // The API server drops empty values and rewrites quantities.
  const same = (a: unknown, b: unknown) => a === b || (!a && !b) || parseQuantity(a) === parseQuantity(b);
  return (
    isUpToDate(live, wanted) &&
    containsFields(live?.metadata?.labels, wanted.metadata?.labels) &&
    containsFields(live?.spec, wanted.spec, same)
  );
}

/** Replaces the whole spec but for `replicas`, and only on the version that was read. Without `wanted`, deletes. */
export async function syncChild<T extends Specified>(
  { kube, signal }: Pass,
  { kind, live }: Child<T>,
  wanted: T | undefined,
): Promise<void> {
  if (!live) return void (wanted && (await kube.create(kind, wanted, { signal })));
  if (isDeleting(live)) return;
  if (!wanted) return void (await kube.delete(kind, refOf(live), { uid: live.metadata.uid, signal }));
  if (isCurrent(live, wanted)) return;

  const metadata = {
    ...live.metadata,
    labels: { ...live.metadata.labels, ...wanted.metadata?.labels },
    annotations: { ...live.metadata.annotations, ...wanted.metadata?.annotations },
    ownerReferences: wanted.metadata?.ownerReferences,
  };
  const { replicas } = (live.spec ?? {}) as { replicas?: number };
  await kube.update(kind, { ...live, metadata, spec: { ...wanted.spec, replicas } }, { signal });
}
