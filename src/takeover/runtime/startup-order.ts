/**
 * Makes Cladding's components replace Fission's in a safe order. Each Fission component runs until its
 * replacement is ready.
 */

import type { Component } from "../../api/names.ts";
import type { TakeoverRecord } from "../../api/fission-compat.ts";
import { linkedAbortController, SECOND, sleepOrAbort } from "../../base/time.ts";
import type { TakeoverHooks } from "../../component/run.ts";
import { FissionState } from "./fission-state.ts";

interface TakeoverProgress {
  takeover: TakeoverRecord | undefined;
  running(component: Component): unknown[];
}

/** The Fission components that Cladding replaces, in the order of replacement. */
export const STARTUP_ORDER: Component[] = [
  "tenantcontroller",
  "storagesvc",
  "executor",
  "buildermgr",
  "router",
];

/** For each of Cladding's components, the Fission component that must have stopped before it starts. */
const STARTS_AFTER: Partial<Record<Component, Component>> = {
  // Fission's storage service rejects the signatures of Cladding's pods.
  executor: "storagesvc",
  buildermgr: "storagesvc",
  // Fission's executor would not see the requests of Cladding's router, and would delete busy pods as idle.
  router: "executor",
  // Fission's router rejects a request that is signed with a tenant's key.
  triggers: "router",
};

/** Returns why one of Cladding's components may not start yet, or `undefined` if it may. */
export function startupBlocker(component: Component, fission: TakeoverProgress): string | undefined {
  const isReplacing = fission.running(component).length > 0;
  if (component === "tenantcontroller" || (component === "router" && !isReplacing)) return undefined;
  if (isReplacing && !fission.takeover) return "the chart's takeover hook has not run";
  if (isReplacing && !fission.takeover?.tenantsReadyAt)
    return 'not every tenant has its rights and keys; see "clad tenant list"';
  const before = STARTS_AFTER[component];
  return before && fission.running(before).length > 0 ? `Fission's ${before} is still running` : undefined;
}

/** Delays the start of a component until its turn in the order, and keeps it from leading beside Fission's. */
export const takeoverHooks: TakeoverHooks<FissionState> = async (component, options, keys) => {
  const fission = new FissionState(options, keys);
  await fission.whenSynced();

  let loggedBlocker: string | undefined;
  while (!options.signal.aborted) {
    const blocker = startupBlocker(component, fission);
    if (!blocker) break;
    if (blocker !== loggedBlocker)
      options.log.info(`not ready to replace Fission's ${component}: ${blocker}`);
    loggedBlocker = blocker;
    await sleepOrAbort(SECOND / 10, options.signal);
  }
  return {
    fission,
    whileMayLead: (signal, runElection) => whileFissionAbsent(component, fission, signal, runElection),
  };
};

/**
 * Runs `runElection` whenever Fission's component of the same name is not running. That component ignores
 * Cladding's Lease, so the two would work on the same pods.
 */
async function whileFissionAbsent(
  component: Component,
  fission: FissionState,
  signal: AbortSignal,
  runElection: (election: AbortSignal) => Promise<void>,
): Promise<void> {
  const isFissionAbsent = () => fission.running(component).length === 0;
  let election: AbortController | undefined;
  fission.onComponentChange(() => isFissionAbsent() || election?.abort());
  while (!signal.aborted) {
    election = linkedAbortController(signal);
    await (isFissionAbsent() ? runElection(election.signal) : sleepOrAbort(SECOND / 50, signal));
    election.abort();
  }
}
