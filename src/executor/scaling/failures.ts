/** Counts a revision's failed starts, and computes the backoff after them. */

import { backoff, MINUTE, SECOND } from "../../base/time.ts";
import type { ConditionState } from "../../kube/conditions.ts";
import type { StartFailures } from "./types.ts";

/**
 * Counts a failed start. The first `tolerated` failures in a row are blamed on the pods, and cause no
 * backoff.
 */
export function countFailure(
  previous: StartFailures | undefined,
  revision: string,
  { condition, tolerated }: { condition: ConditionState; tolerated: number },
  now: number,
): StartFailures {
  const count = (previous?.revision === revision ? previous.count : 0) + 1;
  if (count <= tolerated) return { revision, count };
  return { revision, count, condition, retryAt: now + backoff(count, SECOND, MINUTE) };
}

export function isBackingOff(failures: StartFailures | undefined, now: number): boolean {
  return failures?.retryAt !== undefined && now < failures.retryAt;
}
