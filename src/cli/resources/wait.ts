/** Waits to hear from the controllers whether an object works. */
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
import { note } from "../output/terminal.ts";

const READY_PATIENCE_MS = 2 * MINUTE;

/** A controller can hear of an object a moment before it hears of what that refers to. */
export const SETTLING_MS = SECOND;

/** Waits for the controller's word on this spec: `True`, a `False` that lasts, or whatever stands when time is up. */
export async function awaitVerdict<T extends HasConditions>(
  { kube }: Connection,
  kind: Kind<T>,
  object: Stored<T>,
  {
    type = "Ready",
    patienceMs = READY_PATIENCE_MS,
    signal,
  }: { type?: string; patienceMs?: number; signal?: AbortSignal } = {},
): Promise<Condition | undefined> {
  const startedAt = performance.now();
  let latest: Stored<T> | undefined;
  let falseSince = Infinity;
  let told = false;

  const isDecided = async () => {
    latest = await kube.get(kind, refOf(object));
    const status = currentCondition(latest, type)?.status;
    falseSince = status === "False" ? Math.min(falseSince, performance.now()) : Infinity;
    if (!told && performance.now() - startedAt > 5 * SECOND) {
      told = true;
      note(
        `Waiting for ${kind.kind} "${object.metadata.name}". ${findCondition(latest, type)?.message ?? ""}`,
      );
    }
    return !latest || status === "True" || performance.now() - falseSince > SETTLING_MS;
  };
  await poll(isDecided, { timeoutMs: patienceMs, signal });
  return currentCondition(latest, type);
}

/** Fails the command if the object does not work. The object stays, and starts to work once the cause is mended. */
export async function requireReady<T extends HasConditions>(
  connection: Connection,
  kind: Kind<T>,
  object: Stored<T>,
  signal?: AbortSignal,
) {
  const verdict = await awaitVerdict(connection, kind, object, { signal });
  if (verdict?.status !== "True") throw notReady(kind, object, verdict);
  tellIgnored(kind, object, verdict);
}

export function tellIgnored({ kind }: Kind, { metadata }: Stored, { message }: Condition): void {
  const ignored = ignoredIn(message);
  if (ignored) note(`${kind} "${metadata.name}" has fields with no effect. ${ignored}`);
}

export function notReady({ kind }: Kind, { metadata }: Stored, verdict: Condition | undefined): UserError {
  const silence =
    'No controller has answered. See "clad tenant list", and whether Cladding\'s pods are running.';
  return new UserError(
    `${kind} "${metadata.name}" is saved, but does not work yet. ${verdict?.message ?? silence}`,
  );
}
