/** A cache in which each FunctionVersion appears as a Function, beside the Functions themselves. */

import { isDeepStrictEqual } from "node:util";
import type { OwnerReference } from "kubernetes-types/meta/v1.js";
import type { Logger } from "../../base/log.ts";
import { Cache, type Index } from "../../kube/cache.ts";
import type { Informer } from "../../kube/informer.ts";
import {
  controlledBy,
  isDeleting,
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

/** Returns an object's owner reference to a Function. A tool such as Crossplane may own the object too. */
export function functionOwnerOf({ metadata }: Stored): OwnerReference | undefined {
  return metadata.ownerReferences?.find(
    ({ apiVersion, kind }) => apiVersion === Functions.apiVersion && kind === Functions.kind,
  );
}

/** Returns an object's owners, with `fn` as the only Function among them. */
export function ownersWithFunction(object: Stored, fn: Stored<Fn> | undefined): OwnerReference[] {
  const others = (object.metadata.ownerReferences ?? []).filter((owner) => owner !== functionOwnerOf(object));
  // The Function is not the controller, because another tool may be, and there can be only one.
  const own = fn && !isDeleting(fn) ? controlledBy(Functions, fn) : [];
  return [...own.map(({ controller: _, ...owner }) => owner), ...others];
}

/**
 * Returns whether an object belongs to this Function. One whose owner has another UID belongs to an earlier Function
 * of this name, and is about to be garbage collected. A restored one has no owner.
 */
export function belongsTo(object: Stored, { metadata }: Stored<Fn>): boolean {
  const owner = functionOwnerOf(object);
  return owner?.name !== metadata.name || owner.uid === metadata.uid;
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

/** Returns the part of a Function's metadata that its versions show too. */
function sharedMetadata({ metadata }: Stored<Fn>): unknown {
  const { resourceVersion: _, generation: __, managedFields: ___, ...shared } = metadata;
  return shared;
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
    functions.onChange(({ object, previous, deleted }) => {
      this.applyWatchEvent(object, deleted);
      // A change of the spec or the status changes no version, and a Function may have thousands.
      if (!deleted && previous && isDeepStrictEqual(sharedMetadata(previous), sharedMetadata(object))) return;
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
