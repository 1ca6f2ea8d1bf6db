/** Implements `clad upgrade status`, for a takeover and for an upgrade between Cladding's own versions. */

import { isFissionDeployment, isFissionPod, type TakeoverRecord } from "../../../api/fission-compat.ts";
import type { Component } from "../../../api/names.ts";
import {
  POD_KINDS,
  podKindOf,
  fissionWorkloadsAmong,
  type PodKind,
} from "../../../takeover/fission-workloads.ts";
import { needsProvisioning, isReadyCladdingPod, podsOf } from "../../../takeover/preconditions.ts";
import { startupBlocker, STARTUP_ORDER } from "../../../takeover/runtime/startup-order.ts";
import {
  forEachTenant,
  TakeoverState,
  workloadsIn,
  type MigrationWindowState,
} from "../../../takeover/state.ts";
import { action } from "../../framework/flags.ts";
import { OUTPUT, printData, table } from "../../output/printers.ts";
import { print } from "../../output/terminal.ts";
import { adminAccess } from "./access.ts";
import { readExecutorSettings, outdatedAmong, type ExecutorSettings } from "./outdated-workloads.ts";

interface ComponentStatus {
  name: Component;
  /** The number of Fission's pods that may be running. */
  fission: number;
  /** The number of Cladding's pods that are ready. */
  ours: number;
  waitsFor?: string;
}

interface NamespaceStatus {
  namespace: string;
  tenant: string;
  window: MigrationWindowState;
  /** Why the tenant's migration window is still open. */
  heldBy?: string;
  preUpgradePods: Record<PodKind, number>;
  oldTemplates: { deployments: number; replicaSets: number };
  /** The number of serving pods and function Deployments that have an earlier pod template of Cladding's. */
  outdated: number;
  hasMaster: boolean;
}

/** The command's JSON output. */
export interface UpgradeStatus {
  takeover: TakeoverRecord | null;
  components: ComponentStatus[];
  /** The tenants that still lack rights or keys. No Fission component is replaced until there are none. */
  unprovisioned: string[];
  namespaces: NamespaceStatus[];
  next: string;
}

export const status = action({
  names: ["status"],
  summary: "show the progress of an upgrade, and what to do next; with -n, for one tenant",
  flags: OUTPUT,
  async run({ output }, session) {
    const { kube } = await session.connect();
    const report = await TakeoverState.use(await adminAccess({ kube }), (state) =>
      upgradeStatusOf(state, state.selectTenants(session.options.namespace)),
    );
    if (await printData(report, output)) return;

    const { takeover, components, namespaces, next } = report;
    if (takeover) print(`${headline(takeover)}\n`);
    if (takeover && !takeover.finishedAt) print(`${componentTable(components)}\n`);
    if (namespaces.length > 0) print(`${namespaceTable(namespaces, takeover !== null)}\n`);
    const blocked = namespaces.filter(({ heldBy, namespace, tenant }) => heldBy && namespace === tenant);
    const reasons = blocked.map(
      ({ tenant, heldBy }) => `The migration window of ${tenant} stays open: ${heldBy}.\n`,
    );
    if (reasons.length > 0 && components.every(({ fission }) => fission === 0)) print(reasons.join(""));
    print(next);
  },
});

export async function upgradeStatusOf(state: TakeoverState, tenants: string[]): Promise<UpgradeStatus> {
  const settings = await readExecutorSettings(state.kube, state.controlPlane);
  const { takeover = null } = state;
  const components = STARTUP_ORDER.map((name) => {
    const fission = state.running(name).length;
    const ours = podsOf(name, state.components).filter(isReadyCladdingPod).length;
    const waitsFor =
      startupBlocker(name, state) ?? (ours > 0 ? "the rollout has not ended" : "Cladding has no ready pod");
    return { name, fission, ours, waitsFor: fission > 0 || ours === 0 ? waitsFor : undefined };
  });
  const unprovisioned = state
    .tenants()
    .filter((tenant) => state.migrationWindowOf(tenant) === "open" && needsProvisioning(tenant, state));
  const namespaces = await forEachTenant(tenants, (tenant) => namespacesOf(tenant, state, settings));
  const report = { takeover, components, unprovisioned, namespaces: namespaces.flat() };
  return { ...report, next: nextStep(report, state) };
}

async function namespacesOf(
  tenant: string,
  state: TakeoverState,
  settings: ExecutorSettings,
): Promise<NamespaceStatus[]> {
  const all = await state.workloadsOf(tenant);
  const window = state.migrationWindowOf(tenant);
  const heldBy = window === "open" ? state.migrationWindowBlocker(tenant, all) : undefined;
  const describe = async (namespace: string): Promise<NamespaceStatus> => {
    const workloads = workloadsIn([namespace], all);
    const { pods, deployments, replicaSets } = fissionWorkloadsAmong(workloads);
    const outdated = outdatedAmong(workloads, settings);
    const counts = POD_KINDS.map((kind) => [kind, pods.filter((pod) => podKindOf(pod) === kind).length]);
    return {
      namespace,
      tenant,
      window,
      heldBy,
      preUpgradePods: Object.fromEntries(counts) as Record<PodKind, number>,
      oldTemplates: { deployments: deployments.length, replicaSets: replicaSets.length },
      outdated:
        outdated.pods.filter((pod) => !isFissionPod(pod)).length +
        outdated.deployments.filter((deployment) => !isFissionDeployment(deployment)).length,
      hasMaster: await state.hasMasterKey(namespace),
    };
  };
  return Promise.all(state.namespacesOf(tenant).map(describe));
}

function nextStep(
  { takeover, components, unprovisioned, namespaces }: Omit<UpgradeStatus, "next">,
  state: TakeoverState,
): string {
  const running = components.filter(({ fission }) => fission > 0).map(({ name }) => name);
  if (!takeover && running.length > 0)
    return 'Fission runs here, and no takeover has begun. Start with "clad upgrade check".';
  if (!takeover || takeover.finishedAt) {
    return namespaces.some(({ outdated }) => outdated > 0)
      ? 'Some function pods have an outdated template. Wait until they are removed as idle, or run "clad upgrade cycle".'
      : "Nothing is left to do.";
  }
  if (unprovisioned.length > 0)
    return `Waiting for ${unprovisioned.join(", ")} to get rights and keys. See why with "clad tenant status -n ${unprovisioned[0] ?? ""}".`;
  if (running.length > 0) return `Wait until Cladding has replaced Fission's ${running.join(", ")}.`;
  const isolationWarning = "Until then, tenants are no better isolated than under Fission.";
  return state.tenants().some((tenant) => state.migrationWindowOf(tenant) === "open")
    ? `Wait until Fission's pods are removed as idle, or run "clad upgrade cycle". Then run "clad upgrade finish". ${isolationWarning}`
    : `Every migration window is closed. Run "clad upgrade finish", which rotates the master key. ${isolationWarning}`;
}

export function headline({ from, finishedAt }: TakeoverRecord): string {
  const fission = `Fission ${from.version} (${from.mode})`;
  return finishedAt
    ? `Took over from ${fission}; finished at ${finishedAt}.`
    : `Taking over from ${fission}.`;
}

function componentTable(components: ComponentStatus[]): string {
  return table([
    ["COMPONENT", "FISSION'S", "OURS", "HANDOVER"],
    ...components.map(({ name, fission, ours, waitsFor }) => [
      name,
      String(fission),
      String(ours),
      waitsFor ? `waiting: ${waitsFor}` : "done",
    ]),
  ]);
}

function namespaceTable(namespaces: NamespaceStatus[], hadFission: boolean): string {
  const takeoverColumns = ["WINDOW", ...POD_KINDS.map((kind) => kind.toUpperCase()), "TEMPLATES", "MASTER"];
  return table([
    ["NAMESPACE", "TENANT", ...(hadFission ? takeoverColumns : []), "OUTDATED"],
    ...namespaces.map(({ namespace, tenant, window, preUpgradePods, oldTemplates, hasMaster, outdated }) => {
      const takeoverCells = [
        window,
        ...POD_KINDS.map((kind) => preUpgradePods[kind]),
        oldTemplates.deployments + oldTemplates.replicaSets,
        hasMaster ? "present" : "absent",
      ];
      return [namespace, tenant, ...(hadFission ? takeoverCells : []), outdated].map(String);
    }),
  ]);
}
