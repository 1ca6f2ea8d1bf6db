import { Packages } from "../api/kinds.ts";
import { trimPackage } from "../api/packages.ts";
import { timestamp, writeStatus } from "../kube/conditions.ts";
import { refOf } from "../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../kube/work-queue.ts";
import type { Context, Running } from "../tenancy/component.ts";
import { whenSynced } from "../tenancy/tenant-set.ts";
import { buildStateOf } from "./package-status.ts";

/** Gives each Package its status, without which no fetcher loads it. */
export async function startBuildManager({ kube, log, tenants }: Context): Promise<Running> {
  const packages = tenants.follow(Packages, trimPackage);

  const reconcile: Reconciler = async (ref, signal) => {
    const pkg = packages.get(ref);
    if (!pkg || !tenants.serves(ref.namespace) || !tenants.hasRights(ref.namespace)) return undefined;

    const { buildstatus, verdict } = buildStateOf(pkg);
    const moved =
      buildstatus === pkg.status?.buildstatus ? {} : { lastUpdateTimestamp: timestamp(new Date()) };
    const verdicts = { Ready: verdict, BuildSucceeded: verdict };
    await writeStatus({ kube, kind: Packages, signal }, pkg, verdicts, { buildstatus, ...moved });
    return undefined;
  };

  const queue = new WorkQueue({ reconcile, log });
  packages.onChange(({ object }) => queue.add(refOf(object)));
  tenants.onChange((namespace) => packages.inNamespace(namespace).forEach((pkg) => queue.add(refOf(pkg))));

  await whenSynced(packages);
  return { lead: (term) => queue.run(term, packages.all().map(refOf)) };
}
