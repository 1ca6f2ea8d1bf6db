/** Decides how many pods a version needs before an alias moves to it, and when the alias moves. It is pure. */

import type { FunctionVersion } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import type { AliasTargets } from "../../api/protocol.ts";
import { SECOND } from "../../base/time.ts";
import { progressing, ready, type ConditionState } from "../../kube/conditions.ts";
import { splitPods } from "../provisioned/allocate.ts";
import type { History } from "./resolve.ts";

/** A rollback waits this long for a first pod. After that, the requests wait for the pod in the routers. */
export const ROLLBACK_WAIT_MS = 5 * SECOND;

/** Once a version has a pod, a move waits for the other pods until it is this old. */
export const WARM_UP_MS = 60 * SECOND;

/** The percentage of an alias's requests, by the qualified name of each version that gets any. */
type Shares = Map<string, number>;

/**
 * Returns the pods that each version whose share grows should have before the move. The versions whose share
 * shrinks hand over that part of their pods in use.
 */
export function podsBeforeMove(
  from: Shares,
  to: Shares,
  podsInUse: (target: string) => number,
  provisionedPods: number,
): Map<string, number> {
  const gainOf = (target: string) => (to.get(target) ?? 0) - (from.get(target) ?? 0);
  let [movedPods, movedShare] = [0, 0];
  for (const [target, share] of from) {
    const loss = Math.max(-gainOf(target), 0);
    movedPods += (podsInUse(target) * loss) / share;
    movedShare += loss;
  }
  const provisioned = splitPods(provisionedPods, to);
  const growing = [...to.keys()].filter((target) => gainOf(target) > 0);
  return new Map(
    growing.map((target) => {
      const own = from.has(target) ? podsInUse(target) : 0;
      const forTraffic = own + Math.round((movedPods * gainOf(target)) / movedShare);
      return [target, Math.max(forTraffic, provisioned.get(target) ?? 0, 1)];
    }),
  );
}

/** Returns whether all requests go back to a version that has run: an older one, or the one that was left last. */
export function isRollback(
  from: AliasTargets,
  to: AliasTargets,
  history: History,
  versionNamed: (name: string | undefined) => FunctionVersion | undefined,
): boolean {
  if ((to.weight ?? 100) < 100) return false;
  if (to.version === from.version || to.version === history.at(-1)?.version) return true;
  const wanted = versionNamed(to.version);
  const hasRun =
    wanted?.metadata?.annotations?.[Annotation.loaded] === "true" ||
    history.some(({ version }) => version === to.version);
  return hasRun && (wanted?.spec.sequence ?? Infinity) < (versionNamed(from.version)?.spec.sequence ?? 0);
}

/** A version that an alias is warming. */
export interface WarmingVersion {
  name: string;
  wantedPods: number;
  readyPods: number;
  /** Why the scaler has refused the pods. */
  refusal?: ConditionState;
  /** The version itself cannot run: its last load has failed, or something that it refers to is missing. */
  isBroken: boolean;
}

export type MoveDecision =
  | { type: "move" }
  | { type: "wait"; condition: ConditionState }
  /** The requests stay where they are, until a later attempt succeeds. */
  | { type: "fail"; condition: ConditionState };

export function decideMove(versions: WarmingVersion[], rollback: boolean, elapsedMs: number): MoveDecision {
  const decisions = versions.map((version) => decideFor(version, rollback, elapsedMs));
  const first = (type: MoveDecision["type"]) => decisions.find((decision) => decision.type === type);
  return first("fail") ?? first("wait") ?? { type: "move" };
}

function decideFor(version: WarmingVersion, rollback: boolean, elapsedMs: number): MoveDecision {
  const { name, wantedPods, readyPods, refusal, isBroken } = version;
  const message = `Waiting for ${name} to load in ${wantedPods} pod(s).`;
  const wait = { type: "wait", condition: progressing("Warming", message) } as const;
  // The other pods only prevent cold starts, so their lack never stops a move.
  if (readyPods > 0)
    return readyPods >= wantedPods || rollback || refusal || elapsedMs >= WARM_UP_MS
      ? { type: "move" }
      : wait;
  // A move to a version that is known not to run would fail every request, so even a rollback does not make it.
  if (rollback && !isBroken) return refusal || elapsedMs >= ROLLBACK_WAIT_MS ? { type: "move" } : wait;
  if (!refusal) return wait;
  return { type: "fail", condition: { ...refusal, message: `${name} did not start. ${refusal.message}` } };
}

/** A router that does not respond, or that is too old to know aliases, is waited for this long. */
export const CONFIRM_MS = 10 * SECOND;

/** What one router says about an alias. A router that is not ready gets no new connections. */
export interface RouterReply {
  name: string;
  isReady: boolean;
  /** It is absent if the router has not responded. */
  usesTargets?: boolean;
}

/** Returns `Ready` for an alias whose status has moved. `destination` is a sentence about its targets. */
export function confirmation(routers: RouterReply[], elapsedMs: number, destination: string): ConditionState {
  const behind = routers.filter(({ usesTargets }) => usesTargets === false);
  const silent = routers.filter(({ isReady, usesTargets }) => isReady && usesTargets === undefined);
  const namesOf = (replies: RouterReply[]) => replies.map(({ name }) => name).join(", ");
  if (behind.length + silent.length === 0) return ready("Available", destination);
  if (elapsedMs < CONFIRM_MS) return SWITCHING;
  if (behind.length > 0)
    return progressing(
      SWITCHING.reason,
      `These routers have not seen the change yet: ${namesOf(behind)}. An administrator can check their logs.`,
    );
  return ready(
    "RoutersUnconfirmed",
    `${destination} These routers have not confirmed that: ${namesOf(silent)}.`,
  );
}

export const SWITCHING = progressing("Switching", "Waiting for every router to confirm the change.");
