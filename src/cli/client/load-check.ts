/** Has the executor load functions' code once, with no call, and waits for the outcome. */
import { limitsOf } from "../../api/defaults.ts";
import { Functions, type Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { LOAD_OVER_BUDGET } from "../../api/conditions.ts";
import { UserError } from "../../base/errors.ts";
import { SECOND, sleepOrAbort } from "../../base/time.ts";
import type { KubeClient } from "../../kube/client.ts";
import { currentCondition, findCondition } from "../../kube/conditions.ts";
import { keyOf, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { note } from "../output/terminal.ts";
import { notReady, SETTLING_MS, tellIgnored } from "../resources/wait.ts";

/** On top of a load's own timeout, so that the executor says that it has timed out before we give up. */
const MARGIN_MS = 15 * SECOND;

/** The executor takes the annotation off when its status has the outcome. */
export async function requestLoad(kube: KubeClient, fn: Stored<Fn>): Promise<Stored<Fn>> {
  if (currentCondition(fn, "Loaded")?.status === "True") return fn;
  const annotations = { [Annotation.loadRequested]: new Date().toISOString() };
  return kube.patch(Functions, refOf(fn), { metadata: { annotations } });
}

/** Fails the command if any of them does not work, and names each. It waits for as long as outcomes keep coming. */
export async function requireLoaded(
  kube: KubeClient,
  functions: Stored<Fn>[],
  signal?: AbortSignal,
): Promise<void> {
  const requested = await Promise.all(functions.map((fn) => requestLoad(kube, fn)));
  const waiting = new Map(requested.map((fn) => [keyOf(refOf(fn)), { fn, falseSince: Infinity }]));
  const patienceMs = Math.max(...functions.map((fn) => limitsOf(fn).startTimeoutMs)) + MARGIN_MS;
  const failures: string[] = [];
  let [heardAt, toldAt] = [performance.now(), performance.now()];

  while (waiting.size > 0) {
    const present = await readAll(
      kube,
      [...waiting.values()].map(({ fn }) => fn),
    );
    const now = performance.now();
    const isOverdue = now - heardAt > patienceMs;
    for (const [key, wait] of waiting) {
      const latest = present.get(key);
      const outcome = latest ? outcomeOf(latest) : "failed";
      wait.fn = latest ?? wait.fn;
      wait.falseSince = outcome === "blocked" ? Math.min(wait.falseSince, now) : Infinity;
      if (outcome === "works") tellCaveats(wait.fn);
      else if (outcome === "failed" || isOverdue || now - wait.falseSince > SETTLING_MS)
        failures.push(notReady(Functions, wait.fn, currentCondition(latest, "Ready")).message);
      else continue;
      waiting.delete(key);
      heardAt = now;
    }
    const [next] = waiting.values();
    if (!next) break;
    if (now - toldAt > 5 * SECOND) {
      toldAt = now + 25 * SECOND;
      const others = waiting.size > 1 ? ` and ${waiting.size - 1} more` : "";
      note(
        `Waiting for Function "${next.fn.metadata.name}"${others}. ${findCondition(next.fn, "Ready")?.message ?? ""}`,
      );
    }
    await sleepOrAbort(waiting.size > 1 ? 500 : 50, signal);
    signal?.throwIfAborted();
  }
  if (failures.length > 0) throw new UserError(failures.join("\n"));
}

/** "blocked" may be the word of an executor that has yet to hear of what the Function refers to. */
function outcomeOf(fn: Stored<Fn>): "works" | "failed" | "blocked" | undefined {
  const [ready, loaded] = [currentCondition(fn, "Ready"), findCondition(fn, "Loaded")];
  const isAnswered = fn.metadata.annotations?.[Annotation.loadRequested] === undefined;
  if (ready?.status === "False") {
    if (ready.reason !== loaded?.reason) return "blocked";
    // Otherwise it is the outcome of an earlier load.
    return isAnswered ? "failed" : undefined;
  }
  // An executor that writes no `Loaded` takes no requests either. One that does keeps them during a build.
  const isFinal = isAnswered || !loaded || loaded.status === "True" || loaded.reason === LOAD_OVER_BUDGET;
  return ready?.status === "True" && isFinal ? "works" : undefined;
}

function tellCaveats(fn: Stored<Fn>): void {
  const [ready, loaded] = [findCondition(fn, "Ready"), findCondition(fn, "Loaded")];
  if (ready) tellIgnored(Functions, fn, ready);
  if (loaded && loaded.reason !== "Loaded") note(`Function "${fn.metadata.name}": ${loaded.message}`);
}

async function readAll(kube: KubeClient, functions: Stored<Fn>[]): Promise<Map<string, Stored<Fn>>> {
  const reads =
    functions.length === 1
      ? functions.map(async (fn) => (await kube.get(Functions, refOf(fn))) ?? [])
      : [...new Set(functions.map(namespaceOf))].map(
          async (namespace) => (await kube.list(Functions, { namespace })).items,
        );
  const found = (await Promise.all<Stored<Fn> | Stored<Fn>[]>(reads)).flat();
  return new Map(found.map((fn) => [keyOf(refOf(fn)), fn]));
}
