/**
 * Reads the annotation `updating-since`, with which a client marks a change that takes several writes. The
 * executor removes the annotation of a client that has stopped renewing it.
 */

import type { Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { SECOND } from "../../base/time.ts";
import type { Cache } from "../../kube/cache.ts";
import { progressing } from "../../kube/conditions.ts";
import type { Stored } from "../../kube/objects.ts";
import { versionNameOf } from "./identity.ts";

export const UPDATE_IN_PROGRESS = progressing(
  "UpdateInProgress",
  "Waiting for a client to finish its update.",
);

/**
 * The annotation expires `max` after the time that it gives. The client's clock may be wrong, so it also expires no
 * sooner than `min` and no later than `max` after the executor has first seen that value. `clad` renews it every
 * 10 seconds.
 */
const EXPIRY_MS = { min: 15 * SECOND, max: 60 * SECOND };

export function updatingSince(fn: Fn | undefined): string | undefined {
  return fn && !versionNameOf(fn) ? fn.metadata?.annotations?.[Annotation.updatingSince] : undefined;
}

/** Returns a function that gives the milliseconds until a Function's annotation expires. */
export function updateExpiry(functions: Pick<Cache<Fn>, "onChange">): (fn: Stored<Fn>) => number {
  const expiresAt = new Map<string, number>();
  functions.onChange(({ object, previous, deleted }) => {
    const [since, now] = [deleted ? undefined : updatingSince(object), Date.now()];
    if (since === undefined) return void expiresAt.delete(object.metadata.uid);
    if (since === updatingSince(previous)) return;
    const stated = (Date.parse(since) || 0) + EXPIRY_MS.max;
    expiresAt.set(object.metadata.uid, Math.min(Math.max(stated, now + EXPIRY_MS.min), now + EXPIRY_MS.max));
  });
  return ({ metadata }) => (expiresAt.get(metadata.uid) ?? 0) - Date.now();
}
