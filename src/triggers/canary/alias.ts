/**
 * Decides how a canary uses a FunctionAlias. `oldfunction` and `newfunction` are then version names. The canary writes
 * the alias's spec, and requests move only when the executor has copied that to its status. All functions here are pure.
 */

import { sharesOf, targetsInSpec, targetsInStatus } from "../../api/alias-targets.ts";
import type { CanaryConfig, FunctionAlias } from "../../api/kinds.ts";
import { containsFields } from "../../base/data.ts";
import { currentCondition, stalled, type ConditionState } from "../../kube/conditions.ts";
import { namespaceOf, type Stored } from "../../kube/objects.ts";
import { remainingMsOf, type CanaryStep, type Weights } from "./step.ts";

type Spec = CanaryConfig["spec"];

/** Returns the shares that the alias's spec asks for. */
export function aliasWeights(alias: FunctionAlias): Weights {
  const targets = targetsInSpec(alias);
  return targets ? sharesOf(targets) : {};
}

/** Returns a condition if the alias splits its requests with a version that is not the canary's. */
export function splitInUse(spec: Spec, alias: Stored<FunctionAlias>): ConditionState | undefined {
  const other = targetsInSpec(alias)?.secondaryVersion;
  if (!other || other === spec.newfunction || alias.spec.version !== spec.oldfunction) return undefined;
  const { name } = alias.metadata;
  return stalled(
    "AliasInUse",
    `FunctionAlias "${name}" already splits its requests with ${other}. Wait for that rollout, or run "clad alias update -n ${namespaceOf(alias)} --name ${name} --clear-weight".`,
  );
}

/** Returns the patch of the alias's spec for these weights. At the end of a rollout, it clears the split. */
export function aliasPatch({ oldfunction, newfunction }: Spec, weights: Weights, isFinal: boolean) {
  if (!isFinal) return { weight: weights[oldfunction] ?? 0, secondaryVersion: newfunction };
  return { version: weights[newfunction] ? newfunction : oldfunction, weight: null, secondaryVersion: null };
}

/** Returns the step to take while the routers do not use the alias's spec yet, or have only just begun to. */
export function stepFromAlias(
  canary: CanaryConfig,
  alias: Stored<FunctionAlias>,
  now: number,
): CanaryStep | undefined {
  const reason = currentCondition(canary, "Progressing")?.reason;
  if (reason === "RollingBack") return undefined;
  const inUse = targetsInStatus(alias);
  if (!inUse || containsFields(sharesOf(inUse), aliasWeights(alias)))
    return reason === "WaitingForAlias" ? { action: "startInterval" } : undefined;

  const ready = currentCondition(alias, "Ready");
  const remainingMs = remainingMsOf(canary, now);
  if (ready?.status === "False" && remainingMs <= 0)
    return {
      action: "rollBack",
      message: `FunctionAlias "${alias.metadata.name}" cannot take the step. ${ready.message}`,
    };
  return { action: "waitForAlias", remainingMs: remainingMs > 0 ? remainingMs : undefined };
}
