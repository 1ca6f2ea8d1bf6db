/** A cache in which each FunctionVersion appears as a Function, beside the Functions themselves. */

import type { Logger } from "../../base/log.ts";
import { Cache, type Index } from "../../kube/cache.ts";
import type { Informer } from "../../kube/informer.ts";
import {
  controlledBy,
  isNewerVersion,
  keyOf,
  namespaceOf,
  refOf,
  type Ref,
  type Stored,
} from "../../kube/objects.ts";
import { isVersionName, qualifiedName } from "../function-target.ts";
import { Functions, type Fn, type FunctionVersion } from "../kinds.ts";
import { Annotation } from "../names.ts";
import { specOf } from "./content.ts";
import { newestFirst } from "./history.ts";

export function functionRefOfVersion(version: FunctionVersion): Ref {
  return { namespace: namespaceOf(version), name: version.spec.functionName };
}

/**
 * Returns whether an object belongs to this Function. One that has another owner belongs to an earlier Function
 * of this name, and is about to be garbage collected. A restored one has no owner.
 */
export function belongsTo(object: Stored, { metadata }: Stored<Fn>): boolean {
  return (object.metadata.ownerReferences?.[0]?.uid ?? metadata.uid) === metadata.uid;
}

/**
 * Returns a version as a Function with a qualified name. It has the version's UID, because the runtime of a
 * shared pod identifies functions by UID.
 */
export function functionAt(fn: Stored<Fn>, version: Stored<FunctionVersion>): Stored<Fn> {
  const { [Annotation.loadRequested]: _, ...annotations } = fn.metadata.annotations ?? {};
  const [ofFunction, ofVersion] = [fn.metadata.resourceVersion, version.metadata.resourceVersion];
  return {
    metadata: {
      ...fn.metadata,
      name: qualifiedName(fn.metadata.name, version.metadata.name),
      uid: version.metadata.uid,
      resourceVersion: isNewerVersion(ofFunction, ofVersion) ? ofFunction : ofVersion,
      generation: version.spec.functionGeneration,
      annotations,
      finalizers: undefined,
      ownerReferences: controlledBy(Functions, fn),
    },
    spec: specOf(version),
    status: version.status,
  };
}

/** Holds every Function, and every version of it, by qualified name. */
export class TargetCache extends Cache<Fn> {
  readonly functions: Informer<Fn>;
  readonly versions: Informer<FunctionVersion>;
  readonly #versionsByFunction: Index<Stored<FunctionVersion>>;

  constructor(functions: Informer<Fn>, versions: Informer<FunctionVersion>, log?: Logger) {
    super(log);
    this.functions = functions;
    this.versions = versions;
    this.#versionsByFunction = versions.index((version) => [keyOf(functionRefOfVersion(version))]);
    functions.onChange(({ object, deleted }) => {
      this.applyWatchEvent(object, deleted);
      for (const version of this.#versionsByFunction(keyOf(refOf(object)))) this.#update(version, false);
    });
    versions.onChange(({ object, deleted }) => this.#update(object, deleted));
  }

  /** Returns the versions of a Function, newest first. */
  versionsOf(ref: Ref): Stored<FunctionVersion>[] {
    const fn = this.functions.get(ref);
    return newestFirst(
      this.#versionsByFunction(keyOf(ref)).filter((version) => fn && belongsTo(version, fn)),
    );
  }

  isSynced(namespace: string): boolean {
    return this.functions.isSynced(namespace) && this.versions.isSynced(namespace);
  }

  #update(version: Stored<FunctionVersion>, deleted: boolean): void {
    const ref = functionRefOfVersion(version);
    const { name } = version.metadata;
    const fn = this.functions.get(ref);
    if (!deleted && fn && belongsTo(version, fn) && isVersionName(ref.name, name))
      return this.applyWatchEvent(functionAt(fn, version), false);
    const cached = this.get({ ...ref, name: qualifiedName(ref.name, name) });
    if (cached) this.applyWatchEvent(cached, true);
  }
}
