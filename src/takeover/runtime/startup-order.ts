/** The order in which our components replace Fission's. Each of Fission's runs on until ours is ready. */
import type { Component } from "../../api/names.ts";
import type { TakeoverRecord } from "../../api/fission-compat.ts";
import { linkedAbortController, SECOND, sleepOrAbort } from "../../base/time.ts";
import type { TakeoverContext } from "./fission-state.ts";

type Waiting = Pick<TakeoverContext, "fission" | "log" | "signal">;

interface Progress {
  takeover: TakeoverRecord | undefined;
  running(component: Component): unknown[];
}

/** Those of Fission's components that one of ours replaces, in the order in which they go. */
export const STARTUP_ORDER: Component[] = [
  "tenantcontroller",
  "storagesvc",
  "executor",
  "buildermgr",
  "router",
];

const GOES_AFTER: Partial<Record<Component, Component>> = {
  // Fission's storage refuses the signatures of our pods.
  executor: "storagesvc",
  buildermgr: "storagesvc",
  // Fission's executor would take the pods that our router uses for idle.
  router: "executor",
  // Fission's router refuses a call that is signed with a tenant's key.
  triggers: "router",
};

/** Why our component may not start yet, if it may not. */
export function awaited(component: Component, fission: Progress): string | undefined {
  const isReplacing = fission.running(component).length > 0;
  if (component === "tenantcontroller" || (component === "router" && !isReplacing)) return undefined;
  if (isReplacing && !fission.takeover) return "the chart's takeover hook has not run";
  if (isReplacing && !fission.takeover?.tenantsReadyAt)
    return 'not every tenant has its rights and keys; see "clad tenant list"';
  const before = GOES_AFTER[component];
  return before && fission.running(before).length > 0 ? `Fission's ${before} is still running` : undefined;
}

export async function waitForStartupOrder(component: Component, context: Waiting): Promise<void> {
  let said: string | undefined;
  while (!context.signal.aborted) {
    const cause = awaited(component, context.fission);
    if (!cause) return;
    if (cause !== said) context.log.info(`not ready to replace Fission's ${component}: ${cause}`);
    said = cause;
    await sleepOrAbort(SECOND / 10, context.signal);
  }
}

/** Runs `compete` whenever Fission's counterpart does not run. It knows no Lease of ours, and would claim the same pods. */
export async function whileFissionAbsent(
  component: Component,
  { fission, signal }: Omit<Waiting, "log">,
  compete: (alone: AbortSignal) => Promise<void>,
): Promise<void> {
  const isAlone = () => fission.running(component).length === 0;
  let alone: AbortController | undefined;
  fission.onComponentChange(() => isAlone() || alone?.abort());
  while (!signal.aborted) {
    alone = linkedAbortController(signal);
    await (isAlone() ? compete(alone.signal) : sleepOrAbort(SECOND / 50, signal));
    alone.abort();
  }
}
