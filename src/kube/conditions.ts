/** Reads, merges and writes the conditions in an object's status. */

import { containsFields } from "../base/data.ts";
import { ignoreStatus, type KubeClient } from "./client.ts";
import { namespaceOf, refOf, type Kind, type KubeObject, type Stored } from "./objects.ts";
import type { WriteRate } from "./write-rate.ts";

/**
 * The state of one condition. `False` means that the user must fix something, and the message says how.
 * `Unknown` means that Cladding is still working on it.
 */
export interface ConditionState {
  status: "True" | "False" | "Unknown";
  reason: string;
  message: string;
}

export interface Condition extends ConditionState {
  type: string;
  lastTransitionTime: string;
  observedGeneration?: number;
}

export interface HasConditions extends KubeObject {
  status?: { conditions?: Condition[] };
}

export interface StatusUpdate<T extends KubeObject> {
  /** The conditions to set, by type. A type given as `undefined` is removed, and other types are kept. */
  conditions: Record<string, ConditionState | undefined>;
  /** Other fields of the status to set. */
  fields?: T extends { status?: infer Status } ? Partial<NonNullable<Status>> : never;
}

interface StatusTarget<T extends KubeObject> {
  kube: KubeClient;
  kind: Kind<T>;
  signal: AbortSignal;
  rate?: WriteRate;
  /** Leaves `status.observedGeneration` as it is. */
  conditionsOnly?: boolean;
}

const MAX_MESSAGE_LENGTH = 8192;

export const ready = (reason: string, message: string): ConditionState => ({
  status: "True",
  reason,
  message,
});
export const stalled = (reason: string, message: string): ConditionState => ({
  status: "False",
  reason,
  message,
});
export const progressing = (reason: string, message: string): ConditionState => ({
  status: "Unknown",
  reason,
  message,
});

export function findCondition(object: HasConditions | undefined, type: string): Condition | undefined {
  return object?.status?.conditions?.find((condition) => condition.type === type);
}

/** Returns a condition only if it describes the object's current generation. */
export function currentCondition(object: HasConditions | undefined, type: string): Condition | undefined {
  const condition = findCondition(object, type);
  return condition?.observedGeneration === object?.metadata?.generation ? condition : undefined;
}

/**
 * Returns the object's conditions with the given types set, and those given as `undefined` removed.
 * `lastTransitionTime` changes only when a status does.
 */
export function mergeConditions(
  object: HasConditions,
  conditions: Record<string, ConditionState | undefined>,
  now: Date,
): Condition[] {
  const merged = new Map(object.status?.conditions?.map((condition) => [condition.type, condition]));
  for (const [type, condition] of Object.entries(conditions)) {
    const before = merged.get(type);
    if (!condition) {
      merged.delete(type);
      continue;
    }
    // A condition without a generation is the schema's default, whose time is meaningless.
    const unchanged = before?.observedGeneration !== undefined && before.status === condition.status;
    merged.set(type, {
      type,
      status: condition.status,
      reason: condition.reason,
      message: condition.message.slice(0, MAX_MESSAGE_LENGTH).toWellFormed(),
      observedGeneration: object.metadata?.generation,
      lastTransitionTime: unchanged ? before.lastTransitionTime : timestamp(now),
    });
  }
  return [...merged.values()];
}

export function timestamp(date: Date): string {
  return date.toISOString().replace(/\.\d+Z$/, "Z");
}

/**
 * Writes an object's status unless it already matches, and returns the written object. It throws a 409 if the
 * object has changed since it was read, and a `WriteRateError` if its namespace is over `rate`.
 */
export async function writeStatus<T extends HasConditions>(
  { kube, kind, signal, rate, conditionsOnly }: StatusTarget<T>,
  object: Stored<T>,
  conditions: Record<string, ConditionState | undefined>,
  fields?: object,
): Promise<Stored<T> | undefined> {
  const { generation, resourceVersion } = object.metadata;
  const status = {
    ...fields,
    observedGeneration: conditionsOnly ? undefined : generation,
    conditions: mergeConditions(object, conditions, new Date()),
  };
  if (containsFields(object.status, status)) return undefined;
  rate?.take(namespaceOf(object));
  return kube
    .patch(kind, refOf(object), { metadata: { resourceVersion }, status }, { subresource: "status", signal })
    .catch(ignoreStatus(404));
}
