/** Waits for a controller to report whether an object works. */

import { ignoredIn } from "../../api/ignored-fields.ts";
import { UserError } from "../../base/errors.ts";
import { MINUTE, poll, SECOND } from "../../base/time.ts";
import {
  currentCondition,
  findCondition,
  type Condition,
  type HasConditions,
} from "../../kube/conditions.ts";
import { refOf, type Kind, type Stored } from "../../kube/objects.ts";
import type { Connection } from "../framework/context.ts";
import { warnOnce } from "../output/terminal.ts";

const READY_TIMEOUT_MS = 2 * MINUTE;

/**
 * How long a failure must last to count. A controller can see an object just before the objects it refers to.
 */
export const FAILURE_GRACE_MS = SECOND;

/** Returns a function to call on each poll. It returns whether its argument has been true for more than `ms`. */
export function persistsFor(ms: number): (isTrue: boolean) => boolean {
  let since: number | undefined;
  return (isTrue) => {
    since = isTrue ? (since ?? performance.now()) : undefined;
    return since !== undefined && performance.now() - since > ms;
  };
}

/**
 * Waits for a condition of the object's current spec, and returns it. It returns when the condition is
 * `True`, when it stays `False`, or at the timeout.
 */
export async function waitForCondition<T extends HasConditions>(
  { kube }: Connection,
  kind: Kind<T>,
  object: Stored<T>,
  options: { type?: string; timeoutMs?: number; signal?: AbortSignal } = {},
): Promise<Condition | undefined> {
  const { type = "Ready", timeoutMs = READY_TIMEOUT_MS, signal } = options;
  const startedAt = performance.now();
  let latest: Stored<T> | undefined;
  const staysFalse = persistsFor(FAILURE_GRACE_MS);
  let hasWarned = false;

  const isDecided = async () => {
    latest = await kube.get(kind, refOf(object));
    const status = currentCondition(latest, type)?.status;
    if (!hasWarned && performance.now() - startedAt > 5 * SECOND) {
      hasWarned = true;
      const message = findCondition(latest, type)?.message ?? "";
      warnOnce(`Waiting for ${kind.kind} "${object.metadata.name}". ${message}`);
    }
    return !latest || status === "True" || staysFalse(status === "False");
  };
  await poll(isDecided, { timeoutMs, signal });
  return currentCondition(latest, type);
}

/**
 * Throws unless the object becomes ready. The object stays in the cluster, and starts to work once the cause
 * is fixed.
 */
export async function requireReady<T extends HasConditions>(
  connection: Connection,
  kind: Kind<T>,
  object: Stored<T>,
  signal?: AbortSignal,
) {
  const condition = await waitForCondition(connection, kind, object, { signal });
  if (condition?.status !== "True") throw notReady(kind, object, condition);
  warnAboutIgnoredFields(kind, object, condition);
}

/** Warns about the fields of an object that Cladding ignores, which its condition lists. */
export function warnAboutIgnoredFields({ kind }: Kind, { metadata }: Stored, { message }: Condition): void {
  const ignored = ignoredIn(message);
  if (ignored) warnOnce(`${kind} "${metadata.name}" has fields with no effect. ${ignored}`);
}

export function notReady({ kind }: Kind, { metadata }: Stored, condition: Condition | undefined): UserError {
  const noStatus =
    'No controller has reported a status. See "clad tenant list", and check that Cladding\'s pods are running.';
  return new UserError(
    `${kind} "${metadata.name}" is saved, but does not work yet. ${condition?.message ?? noStatus}`,
  );
}
