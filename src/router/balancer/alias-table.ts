/** Holds the versions of every alias, prepared so that a request needs only one lookup and one random number. */

import { aliasIndexKeys, sharesOf, targetOfAlias } from "../../api/alias-targets.ts";
import type { FunctionTarget } from "../../api/function-target.ts";
import type { FunctionAlias } from "../../api/kinds.ts";
import type { AliasTargets, CanaryStats } from "../../api/protocol.ts";
import { hashObject } from "../../base/data.ts";
import type { TargetResolver } from "../../component/target-resolver.ts";
import { keyOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import { canaryStatsFor } from "../telemetry/canary-stats.ts";

export interface ResolvedAlias {
  targets: AliasTargets;
  primary: FunctionTarget;
  secondary?: FunctionTarget;
  /** The requests of each version since the split last changed. It is absent without a split. */
  canaryStats?: CanaryStats;
}

/** Picks one of an alias's versions by weight. `random` is in [0, 1). */
export function pickVersion({ targets, primary, secondary }: ResolvedAlias, random: number): FunctionTarget {
  return secondary && random * 100 >= (targets.weight ?? 100) ? secondary : primary;
}

export class AliasTable {
  readonly #resolver: TargetResolver;
  readonly #onMove: (previous: ResolvedAlias) => void;
  /** The key is `NAMESPACE/FUNCTION:ALIAS`, so an alias is never found under another function's name. */
  readonly #byTarget = new Map<string, ResolvedAlias>();

  /** `onMove` is called after the versions of an alias have changed, with those that it had before. */
  constructor(resolver: TargetResolver, onMove: (previous: ResolvedAlias) => void) {
    this.#resolver = resolver;
    this.#onMove = onMove;
    const aliasesOf = resolver.aliases.index(aliasIndexKeys);
    resolver.aliases.onChange(({ object, previous, deleted }) => {
      if (previous && (deleted || previous.spec.functionName !== object.spec.functionName))
        this.#byTarget.delete(keyOf(targetOf(previous)));
      if (!deleted) this.#update(object);
    });
    resolver.onChange(({ object, previous, deleted }) => {
      if (previous && !deleted) return;
      for (const alias of aliasesOf(keyOf(refOf(object)))) this.#update(alias);
    });
  }

  /** Returns the alias that a qualified name stands for. */
  get(target: FunctionTarget): ResolvedAlias | undefined {
    return this.#byTarget.get(keyOf(target));
  }

  /** Returns the entry of a FunctionAlias. */
  named(ref: Ref): ResolvedAlias | undefined {
    const alias = this.#resolver.aliases.get(ref);
    return alias && this.get(targetOf(alias));
  }

  #update(alias: Stored<FunctionAlias>): void {
    const key = keyOf(targetOf(alias));
    const [previous, targets] = [this.#byTarget.get(key), this.#resolver.targetsOf(alias)];
    if (!targets) return void this.#byTarget.delete(key);
    if (previous && hashObject(previous.targets) === hashObject(targets)) return;
    this.#byTarget.set(key, {
      targets,
      primary: targetOfAlias(alias, targets.version),
      secondary: targets.secondaryVersion ? targetOfAlias(alias, targets.secondaryVersion) : undefined,
      canaryStats: canaryStatsFor(sharesOf(targets)),
    });
    if (previous) this.#onMove(previous);
  }
}

function targetOf(alias: Stored<FunctionAlias>): FunctionTarget {
  return targetOfAlias(alias, alias.metadata.name);
}
