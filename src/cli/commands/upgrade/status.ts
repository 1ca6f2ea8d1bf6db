/** Defines the flags and output of `clad upgrade status`. */

import type { TakeoverRecord } from "../../../api/fission-compat.ts";
import { POD_KINDS } from "../../../takeover/fission-workloads.ts";
import { TakeoverState } from "../../../takeover/state.ts";
import {
  upgradeStatusOf,
  type ComponentStatus,
  type NamespaceStatus,
} from "../../../takeover/steps/status.ts";
import { action } from "../../framework/flags.ts";
import { OUTPUT, printData, table } from "../../output/printers.ts";
import { print } from "../../output/terminal.ts";
import { adminAccess } from "./access.ts";

export { upgradeStatusOf, type UpgradeStatus } from "../../../takeover/steps/status.ts";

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
    if (blocked.length > 0 && components.every(({ fission }) => fission === 0))
      print(
        blocked
          .map(({ tenant, heldBy = "" }) => `The migration window of ${tenant} stays open: ${heldBy}.\n`)
          .join(""),
      );
    print(next);
  },
});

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
  const podColumns = POD_KINDS.map((kind) => kind.toUpperCase());
  return table([
    [
      "NAMESPACE",
      "TENANT",
      ...(hadFission ? ["WINDOW", ...podColumns, "TEMPLATES", "MASTER"] : []),
      "OUTDATED",
    ],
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
