/**
 * A cache of the FunctionVersions that something uses. The executor reacts to events only for these, so a version
 * that is merely retained costs no work.
 */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { Pod } from "kubernetes-types/core/v1.js";
import { targetOfAlias, versionNamesIn } from "../../api/alias-targets.ts";
import { functionOf, functionsIn, keysOf } from "../../api/function-pods.ts";
import { parseQualifiedName, type FunctionTarget } from "../../api/function-target.ts";
import type { Fn, FunctionAlias } from "../../api/kinds.ts";
import { onAbort } from "../../base/time.ts";
import { Cache, type Change, type Index } from "../../kube/cache.ts";
import { keyOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";

interface Sources {
  tenants: { tenantOf(namespace: string): string };
  targets: Cache<Fn>;
  aliases: Cache<FunctionAlias>;
  pods: Pick<Cache<Pod>, "onChange">;
  deployments: Pick<Cache<Deployment>, "onChange">;
  podsOfFunction: (target: Ref) => unknown[];
  deploymentsOf: (target: Ref) => unknown[];
}

/** Holds each version that an alias names, that has a pod or a Deployment, or that a request waits for. */
export class VersionsInUse extends Cache<Fn> {
  readonly #sources: Sources;
  readonly #aliasesOf: Index<Stored<FunctionAlias>>;
  /** The number of `hold` calls in progress, by `keyOf`. */
  readonly #holds = new Map<string, number>();

  constructor(sources: Sources) {
    super();
    const { tenants, targets, aliases, pods, deployments } = sources;
    this.#sources = sources;
    this.#aliasesOf = aliases.index((alias) => versionsNamedBy(alias).flatMap(keysOf));
    const updating =
      <T>(refsOf: (object: T) => (Ref | undefined)[]) =>
      ({ object, previous = object }: Change<T>) => {
        for (const ref of [...new Set([object, previous])].flatMap(refsOf))
          if (ref) this.#update({ ...ref, namespace: tenants.tenantOf(ref.namespace) });
      };
    targets.onChange(({ object }) => this.#update(refOf(object)));
    aliases.onChange(updating(versionsNamedBy));
    pods.onChange(updating(functionsIn));
    deployments.onChange(updating((deployment: Stored) => [functionOf(deployment)]));
  }

  /** Counts the target as used until `signal` aborts. */
  hold(target: FunctionTarget, signal: AbortSignal): void {
    const count = (change: number) => {
      const holds = (this.#holds.get(keyOf(target)) ?? 0) + change;
      if (holds > 0) this.#holds.set(keyOf(target), holds);
      else this.#holds.delete(keyOf(target));
      this.#update(target);
    };
    count(1);
    onAbort(signal, () => count(-1));
  }

  isAliased(target: FunctionTarget): boolean {
    return this.#aliasesOf.has(keyOf(target));
  }

  #update(target: FunctionTarget): void {
    if (!parseQualifiedName(target.name).version) return;
    const { targets, podsOfFunction, deploymentsOf } = this.#sources;
    const [version, cached] = [targets.get(target), this.get(target)];
    const isUsed =
      this.#holds.has(keyOf(target)) ||
      this.isAliased(target) ||
      podsOfFunction(target).length + deploymentsOf(target).length > 0;
    if (version && isUsed) this.applyWatchEvent(version, false);
    else if (cached) this.applyWatchEvent(cached, true);
  }
}

export function versionsNamedBy(alias: Stored<FunctionAlias>): FunctionTarget[] {
  return versionNamesIn(alias).map((version) => targetOfAlias(alias, version));
}
