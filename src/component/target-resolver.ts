/** Watches the tenants' Functions, versions and aliases, and tells what a qualified name stands for. */

import { sharesOf, targetsInSpec, targetsInStatus } from "../api/alias-targets.ts";
import { SPEC_UID_ANNOTATION } from "../api/canary-alias.ts";
import { functionNotFound } from "../api/conditions.ts";
import {
  functionRefOf,
  isVersionName,
  parseQualifiedName,
  qualifiedName,
  type FunctionTarget,
} from "../api/function-target.ts";
import {
  FunctionAliases,
  Functions,
  FunctionVersions,
  type Fn,
  type FunctionAlias,
  type FunctionVersion,
} from "../api/kinds.ts";
import {
  aliasNotFound,
  aliasNotResolved,
  aliasOfOtherFunction,
  versionNotFound,
} from "../api/pin-conditions.ts";
import type { AliasTargets } from "../api/protocol.ts";
import { bareMetadata } from "../api/transforms.ts";
import { belongsTo, functionOwnerOf, TargetCache } from "../api/versions/target-cache.ts";
import type { ConditionState } from "../kube/conditions.ts";
import type { Informer } from "../kube/informer.ts";
import { keyOf, namespaceOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import type { Context } from "./context.ts";

type FunctionTransform = (fn: Stored<Fn>) => Stored<Fn>;

export class TargetResolver extends TargetCache {
  readonly aliases: Informer<FunctionAlias>;
  readonly informers: Pick<Informer<Fn>, "isSynced" | "whenSynced" | "onSyncChange">[];

  /** `transform` reduces each Function, and each version's snapshot, to the fields that the component reads. */
  constructor({ tenants, log }: Pick<Context, "tenants" | "log">, transform: FunctionTransform) {
    super(
      tenants.informerFor(Functions, transform),
      tenants.informerFor(FunctionVersions, (version) => transformVersion(version, transform)),
      log,
    );
    this.aliases = tenants.informerFor(FunctionAliases, transformAlias);
    this.informers = [this.functions, this.versions, this.aliases];
  }

  override isSynced(namespace: string): boolean {
    return this.informers.every((informer) => informer.isSynced(namespace));
  }

  onSyncChange(listener: (namespace: string) => void): void {
    for (const informer of this.informers) informer.onSyncChange(listener);
  }

  /** Calls `listener` with one of a target's `dependencyKeys` whenever `missingCondition` may have changed for it. */
  onDependencyChange(listener: (key: string, namespace: string) => void): void {
    this.onChange(({ object, previous, deleted }) => {
      if (deleted || !previous) listener(keyOf(functionRefOf(refOf(object))), namespaceOf(object));
    });
    this.aliases.onChange(({ object }) => listener(aliasKey(refOf(object)), namespaceOf(object)));
  }

  /**
   * Returns the versions that get an alias's requests, or `undefined` if one of them does not exist. The spec applies
   * only before the first status, or if the version that the alias is about to leave has been deleted.
   */
  targetsOf(alias: Stored<FunctionAlias>): AliasTargets | undefined {
    const fn = { namespace: namespaceOf(alias), name: alias.spec.functionName };
    const owner = this.get(fn);
    if (!owner || !belongsTo(alias, owner) || isVersionName(fn.name, alias.metadata.name)) return undefined;
    return [targetsInStatus(alias), targetsInSpec(alias)].find(
      (targets) => targets && !this.#missingVersion(fn, targets),
    );
  }

  /** Returns the condition that says why a target cannot be called, or `undefined` if it can. */
  missingCondition(target: FunctionTarget): ConditionState | undefined {
    const fn = functionRefOf(target);
    const { version, alias: name } = parseQualifiedName(target.name);
    if (!this.get(fn)) return functionNotFound(fn);
    if (version) return this.get(target) ? undefined : versionNotFound(fn, version);
    if (!name) return undefined;

    const alias = this.aliases.get({ ...fn, name });
    if (!alias) return aliasNotFound(fn, name);
    if (alias.spec.functionName !== fn.name) return aliasOfOtherFunction(fn, name, alias.spec.functionName);
    if (this.targetsOf(alias)) return undefined;
    const wanted = targetsInSpec(alias) ?? targetsInStatus(alias);
    const missing = wanted && this.#missingVersion(fn, wanted);
    return missing ? versionNotFound(fn, missing, name) : aliasNotResolved(fn, name);
  }

  #missingVersion(fn: Ref, targets: AliasTargets): string | undefined {
    return Object.entries(sharesOf(targets)).find(
      ([version, share]) => share > 0 && !this.get({ ...fn, name: qualifiedName(fn.name, version) }),
    )?.[0];
  }
}

/** Returns the index keys of what a target depends on: its Function with all versions, and its alias. */
export function dependencyKeys(target: FunctionTarget): string[] {
  const { alias } = parseQualifiedName(target.name);
  return [keyOf(functionRefOf(target)), ...(alias ? [aliasKey({ ...target, name: alias })] : [])];
}

function aliasKey(alias: Ref): string {
  return `alias ${keyOf(alias)}`;
}

function transformVersion(
  version: Stored<FunctionVersion>,
  transform: FunctionTransform,
): Stored<FunctionVersion> {
  const { functionName, functionGeneration, sequence, snapshot } = version.spec;
  const metadata = metadataWithOwner(version);
  const unread = { functionUID: "", packageDigest: "", publishedAt: "" };
  const { spec } = transform({ metadata, spec: snapshot });
  return { metadata, spec: { ...unread, functionName, functionGeneration, sequence, snapshot: spec } };
}

function transformAlias(alias: Stored<FunctionAlias>): Stored<FunctionAlias> {
  const { resolvedVersion, resolvedSecondaryVersion, resolvedWeight } = alias.status ?? {};
  const specUid = alias.metadata.annotations?.[SPEC_UID_ANNOTATION];
  const conditions = alias.status?.conditions?.filter(({ type }) => type === "Ready");
  return {
    metadata: {
      ...metadataWithOwner(alias),
      annotations: specUid ? { [SPEC_UID_ANNOTATION]: specUid.slice(0, 64) } : undefined,
    },
    spec: { ...alias.spec, provisionedConcurrency: undefined },
    status: { resolvedVersion, resolvedSecondaryVersion, resolvedWeight, conditions },
  };
}

function metadataWithOwner(object: Stored): Stored["metadata"] {
  const owner = functionOwnerOf(object);
  return { ...bareMetadata(object), ownerReferences: owner && [owner] };
}
