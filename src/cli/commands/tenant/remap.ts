/** The `clad tenant remap` command, which prepares a Velero restore of a tenant into another namespace. */

import { withoutGrants } from "../../../api/grants.ts";
import type { Identity } from "../../../api/identities.ts";
import { activeTenantAmong } from "../../../api/tenants.ts";
import { UserError } from "../../../base/errors.ts";
import { findCondition } from "../../../kube/conditions.ts";
import { Namespaces } from "../../../kube/kinds.ts";
import { clusterRef, keyOf, type Ref } from "../../../kube/objects.ts";
import { acceptCommand, shareCommand } from "../../../propagation/link-messages.ts";
import { SHARED_KINDS } from "../../../propagation/shared-kinds.ts";
import { action, oneOf, required, text } from "../../framework/flags.ts";
import { chosenAmong, IDENTITY, withIdentities } from "./identities.ts";
import { printData } from "../../output/printers.ts";
import { resourceModifiers } from "./velero-modifiers.ts";
import { checkedName } from "../../framework/context.ts";
import type { LinkInspector } from "../sharing/link-inspector.ts";
import { allTenants } from "../../resources/tenants.ts";
import { waitForTenant, saveTenant } from "./save.ts";
import { warnOnce } from "../../output/terminal.ts";
import { requireLinkInspector } from "../sharing/inspect.ts";

export const remap = action({
  names: ["remap"],
  summary: "prepare to restore a tenant into another namespace, and print Velero's resource modifiers",
  arguments: ["old", "new"],
  flags: {
    old: required(text("the namespace in the backup")),
    new: required(text("the namespace to restore it into")),
    ...IDENTITY,
    output: oneOf(["yaml", "json"], "the format of the resource modifiers (default yaml)", "o"),
  },
  async run(flags, session) {
    const [from, to] = [checkedName(flags.old, "namespace"), checkedName(flags.new, "namespace")];
    if (from === to)
      throw new UserError("The two names are the same. A restore in place does not need this command.");
    const connection = { ...(await session.connect()), namespace: to };
    const tenants = await allTenants(connection.kube);
    if (tenants.some((tenant) => findCondition(tenant, "Listed")))
      throw new UserError(
        "In static mode, a tenant cannot be given another tenant's archives. Set tenancy.mode=dynamic first.",
      );

    const [ofOld, ofNew] = await withIdentities(connection, (identities) =>
      Promise.resolve([identities.of(from), identities.of(to)] as const),
    );
    const specOf = (name: string, { withheld }: Identity) => {
      const spec = activeTenantAmong(tenants.filter(({ spec }) => spec.namespace === name))?.spec;
      return spec && withoutGrants(spec, withheld);
    };
    const hasChoice = ofOld.tenants.length > 0 || flags.identity !== undefined;
    const saved = hasChoice ? chosenAmong(ofOld.tenants, ofOld, flags.identity) : ofOld.first;
    const [old, existing] = [saved === ofOld.current ? specOf(from, ofOld) : undefined, specOf(to, ofNew)];
    // If the target namespace no longer exists, its old grants must not pass to the one that this command
    // creates.
    const kept = (await connection.kube.get(Namespaces, clusterRef(to))) && existing?.archivesOf;
    const { budget, resourceQuota, limitRange } = (existing ? undefined : old) ?? {};
    const grant = saved === ofOld.first ? from : `${from}/${saved}`;
    const archivesOf = [...new Set([...(kept ?? []), ...(old?.archivesOf ?? []), grant])];
    const spec = { namespace: to, budget, resourceQuota, limitRange, archivesOf };
    const tenant = await saveTenant(connection, spec, warnOnce);
    await waitForTenant(connection, tenant);
    await printData(resourceModifiers(from, to), flags.output ?? "yaml");

    const inspectors = await Promise.all(
      SHARED_KINDS.map((kind) => requireLinkInspector(connection.kube, kind, undefined)),
    );
    const renewals = inspectors.flatMap((inspector) => consentsToRenew(inspector, from, to));
    warnOnce(
      [
        `Tenant "${to}" is ready, and may read the archives of ${from}. Save the output as modifiers.yaml, and then run:`,
        `  kubectl create configmap remap-${to} -n velero --from-file modifiers.yaml`,
        `  velero restore create --from-backup BACKUP --include-namespaces ${from} --namespace-mappings ${from}:${to} --resource-modifier-configmap remap-${to}`,
        `Functions will find their files in /secrets/${to} and /configs/${to}.`,
        "Consent to share a Secret or a ConfigMap refers to the namespace's name. After the restore, the owners can renew it with:",
        ...(renewals.length > 0
          ? renewals
          : ["(none found; if the other namespaces are restored later, run this command again afterwards)"]
        ).map((line) => `  ${line}`),
      ].join("\n"),
    );
  },
});

/**
 * Returns the commands that renew each link with a side in the old namespace. Consents that already
 * exist are skipped.
 */
function consentsToRenew(inspector: LinkInspector, from: string, to: string): string[] {
  const moved = (ref: Ref) => (ref.namespace === from ? { ...ref, namespace: to } : ref);
  const commands = inspector.pairs().flatMap(({ source, target }) => {
    if (!source || ![source.namespace, target.namespace].includes(from)) return [];
    // The new tenant gets such a copy if it is selected too.
    if (inspector.isForTenants({ source, target })) return [];
    // A restored object keeps its own annotations. Only the other side's reference to it is out of date.
    const [newSource, newTarget] = [moved(source), moved(target)];
    // Skip a target that the source never shared with, so that the output does not suggest a new grant.
    if (!inspector.allows(source, target) && !inspector.allows(newSource, target)) return [];
    const needsShare = newTarget !== target && !inspector.allows(newSource, newTarget);
    const needsAccept = newSource !== source && !inspector.accepts(keyOf(newTarget), keyOf(newSource));
    return [
      ...(needsShare ? [shareCommand(inspector.kind, newSource, newTarget)] : []),
      ...(needsAccept ? [acceptCommand(inspector.kind, newSource, newTarget)] : []),
    ];
  });
  return [...new Set(commands)];
}
