/** Builds the data for the console's pages about the whole installation: Secret links and the upgrade. */

import type { LinksPage, UpgradePage } from "../../console/api-types.ts";
import { SYNCED } from "../../propagation/link-controller.ts";
import { requireLinkInspector, linkReports } from "../commands/secret/inspect.ts";
import { adminAccess } from "../commands/upgrade/access.ts";
import { headline, upgradeStatusOf } from "../commands/upgrade/status.ts";
import type { Connection } from "../framework/context.ts";
import { LinkInspector } from "../commands/secret/link-inspector.ts";
import { TakeoverState } from "../../takeover/state.ts";

/** The most tenants that the upgrade page shows. Each one takes several requests. */
const MAX_TENANTS = 50;

/** Returns all Secret links if the user may see them, and otherwise the links of the user's namespace. */
export async function linksView({ kube, namespace }: Connection): Promise<LinksPage> {
  const clusterWide = await LinkInspector.of(kube, undefined);
  const inspector = clusterWide ?? (await requireLinkInspector(kube, namespace));
  const links = await linkReports(inspector, clusterWide ? undefined : (end) => end.namespace === namespace);
  return {
    only: clusterWide ? undefined : namespace,
    links: links.map(({ source, target, state: reason, message }) => {
      const status = reason === SYNCED ? "True" : reason === "Unknown" ? "Unknown" : "False";
      return { source, target, state: { status, reason, message } };
    }),
  };
}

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
