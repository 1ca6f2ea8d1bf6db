/** Builds the data for the console's page about a takeover from Fission. */

import type { UpgradePage } from "../../console/api-types.ts";
import { adminAccess } from "../commands/upgrade/access.ts";
import { headline, upgradeStatusOf } from "../commands/upgrade/status.ts";
import type { Connection } from "../framework/context.ts";
import { TakeoverState } from "../../takeover/state.ts";

/** The most tenants that the upgrade page shows. Each one takes several requests. */
const MAX_TENANTS = 50;

export async function upgradeView(connection: Connection): Promise<UpgradePage> {
  return TakeoverState.use(await adminAccess(connection), async (state) => {
    const tenants = state.tenants();
    const open = tenants.filter((tenant) => state.migrationWindowOf(tenant) === "open");
    const shown = [...new Set([...open, ...tenants])].slice(0, MAX_TENANTS);
    const { takeover, components, namespaces, next } = await upgradeStatusOf(state, shown);
    const isInProgress = takeover !== null && !takeover.finishedAt;
    return {
      headline: takeover ? headline(takeover) : "This installation did not take over from Fission.",
      next:
        isInProgress || shown.length === tenants.length
          ? next
          : `Showing ${shown.length} of ${tenants.length} tenants. Run "clad upgrade status" to check all of them.`,
      windows: isInProgress ? { open: open.length, all: state.windows.tenants().length } : undefined,
      components: (isInProgress ? components : []).map(({ name, fission, ours, waitsFor }) => ({
        name,
        cells: [String(fission), String(ours)],
        state: waitsFor
          ? { status: "Unknown", reason: "Waiting", message: waitsFor }
          : { status: "True", reason: "Done", message: "" },
      })),
      namespaces: namespaces.map(
        ({ namespace, window, heldBy = "", preUpgradePods, hasMaster, outdated }) => ({
          name: namespace,
          cells: [
            String(Object.values(preUpgradePods).reduce((sum, pods) => sum + pods, 0)),
            hasMaster ? "present" : "absent",
            String(outdated),
          ],
          state: { status: window === "open" ? "Unknown" : "True", reason: window, message: heldBy },
        }),
      ),
    };
  });
}
