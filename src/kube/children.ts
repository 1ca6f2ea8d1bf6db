/** Applies and deletes the objects that a controller owns, such as the Deployment of an Environment's pool. */

import { isRejectedByApiServer, type ApiError, type KubeClient } from "./client.ts";
import type { Informer } from "./informer.ts";
import type { Manifest } from "./kinds.ts";
import { isDeleting, refOf, type Kind, type KubeObject, type Stored } from "./objects.ts";

export interface WriteContext {
  kube: KubeClient;
  signal: AbortSignal;
}

export interface Child<T extends KubeObject> {
  desired: Manifest<T>;
  /** The object as it was last read, if it exists. */
  current: Stored<T> | undefined;
  /** Returns whether `current` already matches. If so, nothing is written, so a settled cluster makes no writes. */
  isUpToDate: (current: Stored<T>, desired: Manifest<T>) => boolean;
  /** The informer that `current` came from. It gets the written object at once, before the watch event. */
  cache?: Pick<Informer<T>, "recordWrite">;
  /**
   * Runs when `current` is absent, and throws an `ApiError` to reject the write. A server-side apply overwrites any
   * object of the same name, including a user's own that the cache does not hold, so use this to check that the name
   * is free. Pass `undefined` only if no user can have taken the name.
   */
  beforeCreate: ((kube: KubeClient, desired: Manifest<T>, signal: AbortSignal) => Promise<void>) | undefined;
  /** Replaces the server-side apply, for an object whose fields another field manager may own. */
  write?: () => Promise<Stored<T>>;
}

export type ApplyResult<T extends KubeObject> =
  | { outcome: "unchanged" | "applied"; object: Stored<T> }
  /** The API server or an admission policy has rejected the object. Report `error` in a condition. */
  | { outcome: "rejected"; error: ApiError };

/** Creates or updates an owned object. It throws the errors that a retry can fix. */
export async function applyChild<T extends KubeObject>(
  { kube, signal }: WriteContext,
  { desired, current, isUpToDate, cache, beforeCreate, write }: Child<T>,
): Promise<ApplyResult<T>> {
  if (current && isUpToDate(current, desired)) return { outcome: "unchanged", object: current };
  try {
    if (!current) await beforeCreate?.(kube, desired, signal);
    const written = write?.() ?? kube.apply(desired, { signal });
    return { outcome: "applied", object: await (cache?.recordWrite(refOf(desired), written) ?? written) };
  } catch (error) {
    if (!isRejectedByApiServer(error)) throw error;
    return { outcome: "rejected", error };
  }
}

/** Deletes owned objects. The UID precondition protects a newer object of the same name. */
export async function deleteChildren(
  { kube, signal }: WriteContext,
  kind: Kind,
  children: Stored[],
): Promise<void> {
  for (const child of children.filter((each) => !isDeleting(each)))
    await kube.delete(kind, refOf(child), { uid: child.metadata.uid, signal });
}
