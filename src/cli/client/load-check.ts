/** Asks the executor to load the code of functions without calling them, and waits for the result. */

import { limitsOf, packageNameOf } from "../../api/defaults.ts";
import { Functions, Packages, type Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { LOAD_OVER_BUDGET } from "../../api/conditions.ts";
import { isBuilding } from "../../api/packages.ts";
import { UserError } from "../../base/errors.ts";
import { SECOND, sleepOrAbort } from "../../base/time.ts";
import type { KubeClient } from "../../kube/client.ts";
import { currentCondition, findCondition, type Condition } from "../../kube/conditions.ts";
import { keyOf, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { warnOnce } from "../output/terminal.ts";
import { notReady, persistsFor, FAILURE_GRACE_MS, warnAboutIgnoredFields } from "../resources/wait.ts";

/**
 * Added to a function's start timeout, so that the executor reports a timeout before the command gives up.
 */
const MARGIN_MS = 15 * SECOND;

/** Returns the annotation that requests a load. The executor removes it once the status has the result. */
export const loadRequest = () => ({ [Annotation.loadRequested]: new Date().toISOString() });

/** Requests a load, unless the Function's present code has loaded. */
export async function requestLoad(kube: KubeClient, fn: Stored<Fn>): Promise<Stored<Fn>> {
  if (currentCondition(fn, "Loaded")?.status === "True") return fn;
  return kube.patch(Functions, refOf(fn), { metadata: { annotations: loadRequest() } });
}

/**
 * Waits until each function has loaded and no new request can reach its earlier code, and returns the Functions.
 * It throws an error that names those that failed. The timeout restarts each time a function gets its result.
 */
export async function requireLoaded(
  kube: KubeClient,
  functions: Stored<Fn>[],
  options: { signal?: AbortSignal; awaitsVersion?: boolean; isRequested?: boolean; timeoutMs?: number } = {},
): Promise<Stored<Fn>[]> {
  const { signal, awaitsVersion, isRequested } = options;
  const awaited = awaitsVersion ? ["RolledOut", "Published"] : ["RolledOut"];
  const working: Stored<Fn>[] = [];
  const requested = isRequested ? functions : await Promise.all(functions.map((fn) => requestLoad(kube, fn)));
  const waiting = new Map(
    requested.map((fn) => [keyOf(refOf(fn)), { fn, staysBlocked: persistsFor(FAILURE_GRACE_MS) }]),
  );
  const timeoutMs = options.timeoutMs ?? longestStartMs(functions) + MARGIN_MS;
  const failures: string[] = [];
  let [lastResultAt, lastWarnedAt] = [performance.now(), performance.now()];

  while (waiting.size > 0) {
    const pending = [...waiting.values()].map(({ fn }) => fn);
    const current = await readFunctions(kube, pending);
    const now = performance.now();
    const isOverdue = now - lastResultAt > timeoutMs;
    for (const [key, wait] of waiting) {
      const latest = current.get(key);
      const outcome = latest ? outcomeOf(latest, await conditionsToAwait(kube, latest, awaited)) : "failed";
      wait.fn = latest ?? wait.fn;
      const isStuck = wait.staysBlocked(outcome === "blocked");
      if (outcome === "works") working.push(wait.fn);
      else if (outcome === "failed" || isOverdue || isStuck)
        failures.push(notReady(Functions, wait.fn, blockingCondition(latest, awaited)).message);
      else continue;
      waiting.delete(key);
      lastResultAt = now;
    }
    const [next] = waiting.values();
    if (!next) break;
    if (now - lastWarnedAt > 5 * SECOND) {
      lastWarnedAt = now + 25 * SECOND;
      warnAboutWait(next.fn, waiting.size - 1, awaited);
    }
    await sleepOrAbort(waiting.size > 1 ? 500 : 50, signal);
    signal?.throwIfAborted();
  }
  working.forEach(warnAboutCaveats);
  if (failures.length > 0) throw new UserError(failures.join("\n"));
  return working;
}

/** No version is published while a build runs. A command that has started the build has waited for it already. */
async function conditionsToAwait(kube: KubeClient, fn: Stored<Fn>, awaited: string[]): Promise<string[]> {
  if (!awaited.includes("Published") || currentCondition(fn, "Published")?.reason !== "BuildPending")
    return awaited;
  const pkg = await kube.get(Packages, { namespace: namespaceOf(fn), name: packageNameOf(fn) });
  return pkg && isBuilding(pkg) ? awaited.filter((type) => type !== "Published") : awaited;
}

function warnAboutWait(fn: Stored<Fn>, others: number, awaited: string[]): void {
  const more = others > 0 ? ` and ${others} more` : "";
  warnOnce(
    `Waiting for Function "${fn.metadata.name}"${more}. ${blockingCondition(fn, awaited)?.message ?? ""}`,
  );
}

function longestStartMs(functions: Fn[]): number {
  return Math.max(...functions.map((fn) => limitsOf(fn).startTimeoutMs));
}

/** Returns the first of the conditions that is not decided yet. An older executor does not write them at all. */
function pendingCondition(fn: Stored<Fn> | undefined, types: string[]): Condition | undefined {
  const pending = types.find((type) => {
    const status = currentCondition(fn, type)?.status ?? "Unknown";
    return findCondition(fn, type) && (type === "RolledOut" ? status !== "True" : status === "Unknown");
  });
  return pending ? findCondition(fn, pending) : undefined;
}

function blockingCondition(fn: Stored<Fn> | undefined, awaited: string[]): Condition | undefined {
  const ready = currentCondition(fn, "Ready");
  return (ready?.status === "True" && pendingCondition(fn, awaited)) || ready;
}

/**
 * Returns the result of the load, or `undefined` if there is none yet. "blocked" can be temporary, because
 * the executor may not yet have seen an object that the Function refers to.
 */
function outcomeOf(fn: Stored<Fn>, awaited: string[]): "works" | "failed" | "blocked" | undefined {
  const [ready, loaded] = [currentCondition(fn, "Ready"), findCondition(fn, "Loaded")];
  const isRequestHandled = fn.metadata.annotations?.[Annotation.loadRequested] === undefined;
  if (ready?.status === "False") {
    if (ready.reason !== loaded?.reason) return "blocked";
    // While the annotation remains, the failure belongs to an earlier load.
    return isRequestHandled ? "failed" : undefined;
  }
  // The executor of 0.1.0 writes no `Loaded` condition and ignores the annotation. Later executors keep the
  // annotation while a build runs.
  const isFinal =
    isRequestHandled || !loaded || loaded.status === "True" || loaded.reason === LOAD_OVER_BUDGET;
  return ready?.status === "True" && isFinal && !pendingCondition(fn, awaited) ? "works" : undefined;
}

function warnAboutCaveats(fn: Stored<Fn>): void {
  const [ready, loaded] = [findCondition(fn, "Ready"), findCondition(fn, "Loaded")];
  if (ready) warnAboutIgnoredFields(Functions, fn, ready);
  if (loaded && loaded.reason !== "Loaded") warnOnce(`Function "${fn.metadata.name}": ${loaded.message}`);
}

/**
 * Reads the current state of the functions, by key. Several functions take one list request per namespace.
 */
async function readFunctions(kube: KubeClient, functions: Stored<Fn>[]): Promise<Map<string, Stored<Fn>>> {
  const reads =
    functions.length === 1
      ? functions.map(async (fn) => (await kube.get(Functions, refOf(fn))) ?? [])
      : [...new Set(functions.map(namespaceOf))].map(
          async (namespace) => (await kube.list(Functions, { namespace })).items,
        );
  const found = (await Promise.all<Stored<Fn> | Stored<Fn>[]>(reads)).flat();
  return new Map(found.map((fn) => [keyOf(refOf(fn)), fn]));
}
