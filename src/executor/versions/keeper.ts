/**
 * Keeps a copy of each Function's code. The Function controller calls it before it writes a status, so a user who
 * has seen `Loaded` can overwrite the Package. In `auto` mode the copy is a version. In the other modes, and while
 * nothing can be published, it is the last-loaded Package.
 */

import { Functions, FunctionVersions, type Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { versionOfPackage } from "../../api/packages.ts";
import { contentOfVersion, isSameContent, type Content } from "../../api/versions/content.ts";
import { hasLoaded, isRolledBack, liveVersion, type Version } from "../../api/versions/history.ts";
import { lastSequenceOf, publish } from "../../api/versions/publish.ts";
import { functionRefOfVersion } from "../../api/versions/target-cache.ts";
import { hashObject } from "../../base/data.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import { ignoreStatus, isRejectedByApiServer, type KubeClient } from "../../kube/client.ts";
import { progressing, ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import { isDeleting, keyOf, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import type { FunctionEvents } from "../cache/event-handlers.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { versionNameOf } from "../function/identity.ts";
import { adoptRestoredCopy, deleteLastLoaded, saveLastLoaded } from "../function/last-loaded.ts";
import { isLoadFailure, loadRequestOf } from "../function/load-tracker.ts";
import { observeFunction } from "../function/observe.ts";
import { packageRefOf } from "../function/resolve.ts";
import type { FunctionState } from "../function/types.ts";
import { cachedContentOf, cachedUnbuiltCondition } from "./cached-package.ts";
import { ageMsOf, isRestored } from "./restore.ts";

export interface VersionKeeperDeps {
  kube: KubeClient;
  caches: ExecutorCaches;
  events: FunctionEvents;
}

/** What the Function's status says about its copies. */
export interface Kept {
  /** The value of `status.version`. */
  version?: string;
  /** The `Published` condition. Only a Function in `auto` mode has it. */
  Published?: ConditionState;
  /** Why the code that has loaded could not be copied. */
  copyError?: string;
  /** Set if no status may be written now. */
  holdsStatus?: boolean;
  requeueAfterMs?: number;
}

type Attempt = { live?: Version; condition?: ConditionState; requeueAfterMs?: number };

/** A GitOps tool writes the Package and the Function one after the other, and both belong into one version. */
const QUIET_MS = 2 * SECOND;
/** A Function that changes all the time must still be published. */
const MAX_DELAY_MS = 15 * SECOND;
const RETRY_MS = { waiting: SECOND, rejected: 30 * SECOND };
/** How long a restored Function waits for its versions before it is published again. */
const RESTORE_WAIT_MS = 10 * MINUTE;

const SETTLING = progressing("Settling", "Waiting for further changes to the Function and its Package.");
const RESTORING = progressing("Restoring", "Waiting for a restore to bring back the Function's versions.");

export class VersionKeeper {
  readonly #deps: VersionKeeperDeps;
  /** By Function: the content that waits to be published, and the result of its last attempt. */
  readonly #waiting = new Map<
    string,
    { key: string; since: number; until: number; condition: ConditionState }
  >();

  constructor(deps: VersionKeeperDeps) {
    const { caches, events } = (this.#deps = deps);
    caches.functions.onChange(({ object, deleted }) => deleted && this.#waiting.delete(keyOf(refOf(object))));
    caches.versions.onChange(({ object }) => events.emit(functionRefOfVersion(object)));
    caches.packages.onChange(({ object }) => {
      const version = caches.versions.get({ ...refOf(object), name: versionOfPackage(object) ?? "" });
      if (version) events.emit(functionRefOfVersion(version));
    });
  }

  async keep(fn: Stored<Fn>, observed: FunctionState, signal: AbortSignal): Promise<Kept> {
    const { kube, caches } = this.#deps;
    if (!caches.hasSynced(namespaceOf(fn)) || isDeleting(fn)) return { version: fn.status?.version };
    // The content and the result of the load must describe the same code, so both are read before any wait.
    if (observeFunction(refOf(fn), caches).resolved?.revision !== observed.resolved?.revision)
      return { holdsStatus: true, requeueAfterMs: 0 };
    const content = cachedContentOf(fn, caches.packages.get(packageRefOf(fn)));
    const known = liveVersion(caches.targets.versionsOf(refOf(fn)), content);
    const isAuto = fn.spec.versioning?.mode === "auto";
    const needsPublishing = isAuto && (!known || isRolledBack(known));
    if (!needsPublishing) this.#waiting.delete(keyOf(refOf(fn)));
    const { live, condition, requeueAfterMs }: Attempt = needsPublishing
      ? await this.#publish(fn, content, signal)
      : { live: known };
    if (observed.isLoaded && condition === SETTLING) return { holdsStatus: true, requeueAfterMs };

    const isRecorded = live && (await this.#recordLoad(live, fn, observed, signal));
    const copyError = await this.#keepLoadedCode(fn, observed, Boolean(isAuto && isRecorded), signal);
    await adoptRestoredCopy(kube, caches, fn, signal);
    const version = live?.metadata.name;
    const Published = isAuto
      ? (condition ?? ready("Published", `The Function is version ${version}.`))
      : undefined;
    return { version, Published, copyError, requeueAfterMs, ...(await this.#recordSequence(fn, signal)) };
  }

  /** Records the result of a load in a pod of the version itself. `fn` has the version's qualified name. */
  async recordLoadOfVersion(fn: Stored<Fn>, observed: FunctionState, signal: AbortSignal): Promise<void> {
    const version = this.#deps.caches.versions.get({ ...refOf(fn), name: versionNameOf(fn) ?? "" });
    if (version) await this.#recordLoad(version, fn, observed, signal);
  }

  async #publish(fn: Stored<Fn>, content: Content | undefined, signal: AbortSignal): Promise<Attempt> {
    if (!content) return { condition: this.#conditionWithoutCode(fn) };
    const delayed = this.#overBudget(fn) ?? this.#waitForRestore(fn) ?? this.#debounce(fn, content);
    if (delayed) return delayed;

    const { kube, caches } = this.#deps;
    const result = await publish(kube, refOf(fn), { isAutomatic: true, signal }).catch((error: unknown) => {
      if (!isRejectedByApiServer(error)) throw error;
      const condition = stalled("Rejected", `The API server has rejected the version: ${error.message}`);
      return { outcome: "blocked", condition } as const;
    });
    if (result.outcome === "blocked") {
      const { condition } = result;
      const requeueAfterMs = condition.status === "False" ? RETRY_MS.rejected : RETRY_MS.waiting;
      const waiting = this.#waiting.get(keyOf(refOf(fn)));
      if (waiting && condition.status === "False")
        Object.assign(waiting, { condition, until: performance.now() + requeueAfterMs });
      return { condition, requeueAfterMs };
    }
    caches.versions.updateFromWrite(structuredClone(result.version));
    // The API server may hold a later change than the caches do. Its events queue the Function again.
    return isSameContent(contentOfVersion(result.version), content)
      ? { live: result.version }
      : { condition: SETTLING, requeueAfterMs: RETRY_MS.waiting };
  }

  #conditionWithoutCode(fn: Fn): ConditionState {
    const ref = packageRefOf(fn);
    const unbuilt = cachedUnbuiltCondition(this.#deps.caches.packages.get(ref));
    return unbuilt ?? progressing("PackageNotFound", `Waiting for Package "${ref.name}".`);
  }

  /** The admission policy exempts the executor, so that it can always keep the last loaded code. */
  #overBudget(fn: Fn): Attempt | undefined {
    const namespace = namespaceOf(fn);
    const budget = this.#deps.caches.tenants.get(namespace)?.exhaustedBudget;
    if (!budget) return undefined;
    const message =
      `No version was published, because tenant ${namespace} has used up its budget ${budget}. Delete some objects, ` +
      `for example with "clad fn gc-versions", or ask an administrator to raise the budget.`;
    return { condition: stalled("OverBudget", message) };
  }

  /** An unchanged Function that has had versions, but none under its present UID, has been restored. */
  #waitForRestore(fn: Stored<Fn>): Attempt | undefined {
    const requeueAfterMs = RESTORE_WAIT_MS - ageMsOf(fn);
    const versions = this.#deps.caches.targets.versionsOf(refOf(fn));
    const isWaiting =
      requeueAfterMs > 0 &&
      fn.metadata.generation === 1 &&
      (lastSequenceOf(fn) > 0 || versions.length > 0) &&
      versions.every((version) => isRestored(version, fn));
    return isWaiting ? { condition: RESTORING, requeueAfterMs } : undefined;
  }

  /** Delays publishing until the content has stopped changing, and after a rejection. */
  #debounce(fn: Stored<Fn>, content: Content): Attempt | undefined {
    const [ref, now, key] = [refOf(fn), performance.now(), hashObject(content)];
    let waiting = this.#waiting.get(keyOf(ref));
    if (waiting?.key !== key) {
      const since = waiting?.condition === SETTLING && now < waiting.until ? waiting.since : now;
      waiting = { key, since, until: Math.min(now + QUIET_MS, since + MAX_DELAY_MS), condition: SETTLING };
      this.#waiting.set(keyOf(ref), waiting);
    }
    // A client that asks for a load has made its last write. A new Function cannot be half changed.
    const isNew = fn.metadata.generation === 1 && this.#deps.caches.targets.versionsOf(ref).length === 0;
    if (waiting.condition === SETTLING && (isNew || loadRequestOf(fn) !== undefined)) waiting.until = now;
    return now < waiting.until
      ? { condition: waiting.condition, requeueAfterMs: waiting.until - now }
      : undefined;
  }

  /** Records on a version that it has loaded or failed to. It returns whether the version has loaded now. */
  async #recordLoad(
    version: Version,
    fn: Fn,
    { isLoaded, failure, blockingCondition }: FunctionState,
    signal: AbortSignal,
  ): Promise<boolean> {
    const { kube, caches } = this.#deps;
    const before = hasLoaded(version);
    // A deploy that cannot start, as with a mistyped Secret, has failed too. A later load still counts.
    const isBlocked = loadRequestOf(fn) !== undefined && (failure ?? blockingCondition)?.status === "False";
    const after = isLoaded ? true : (before ?? (isLoadFailure(failure) || isBlocked ? false : undefined));
    if (after === before) return Boolean(isLoaded);
    const patch = { metadata: { annotations: { [Annotation.loaded]: String(after) } } };
    const patched = await kube
      .patch(FunctionVersions, refOf(version), patch, { signal })
      .catch(ignoreStatus(404));
    if (patched) caches.versions.updateFromWrite(patched);
    return Boolean(patched && isLoaded);
  }

  async #keepLoadedCode(
    fn: Stored<Fn>,
    { isLoaded, resolved }: FunctionState,
    isInVersion: boolean,
    signal: AbortSignal,
  ): Promise<string | undefined> {
    const { kube, caches } = this.#deps;
    if (!isLoaded || !resolved?.env) return undefined;
    if (!isInVersion) return saveLastLoaded(kube, caches, resolved, signal);
    await deleteLastLoaded(kube, caches, fn, signal);
    return undefined;
  }

  /** Records the highest sequence on the Function. That changes the Function, which then is queued again. */
  async #recordSequence(fn: Stored<Fn>, signal: AbortSignal): Promise<Kept | undefined> {
    const { kube, caches } = this.#deps;
    const [newest] = caches.targets.versionsOf(refOf(fn));
    if (!newest || newest.spec.sequence <= lastSequenceOf(fn)) return undefined;
    // A client such as Fission's CLI reads the Function and writes it back with no retry, often right after a publish.
    const requeueAfterMs = fn.metadata.managedFields ? 2 * QUIET_MS - ageMsOf(newest) : 0;
    if (requeueAfterMs > 0) return { requeueAfterMs };
    const annotations = { [Annotation.lastSequence]: String(newest.spec.sequence) };
    const patched = await kube
      .patch(Functions, refOf(fn), { metadata: { uid: fn.metadata.uid, annotations } }, { signal })
      .catch(ignoreStatus(403, 404, 422));
    if (!patched) return undefined;
    caches.functions.updateFromWrite(patched);
    return { holdsStatus: true };
  }
}
