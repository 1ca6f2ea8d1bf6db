import { Packages } from "../api/kinds.ts";
import { trimPackage } from "../api/packages.ts";
import { jitter, MINUTE, SECOND } from "../base/time.ts";
import { currentCondition, timestamp, writeStatus, type Condition } from "../kube/conditions.ts";
import { refOf } from "../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../kube/work-queue.ts";
import type { KeyedContext, Running } from "../tenancy/component.ts";
import { whenSynced } from "../tenancy/tenant-set.ts";
import { presenceOf, type Presence } from "./archives.ts";
import { buildStateOf, readinessOf } from "./package-status.ts";

/** Storage tells nobody when a restore puts a file back, or when its volume loses one. We ask less as time goes on. */
function askAgainMs(
  presence: Presence,
  { status, lastTransitionTime = "" }: Partial<Condition> = {},
): number {
  if (presence === "present") return 10 * MINUTE;
  const lastedMs =
    (presence === "missing") === (status === "False") ? Date.now() - Date.parse(lastTransitionTime) : 0;
  return Math.min(Math.max(lastedMs / 10 || 0, 2 * SECOND), 2 * MINUTE);
}

/** Gives each Package its status, without which no fetcher loads it. */
export async function startBuildManager(context: KeyedContext): Promise<Running> {
  const { kube, log, tenants } = context;
  const packages = tenants.follow(Packages, trimPackage);

  const reconcile: Reconciler = async (ref, signal) => {
    const pkg = packages.get(ref);
    if (!pkg || !tenants.serves(ref.namespace) || !tenants.hasRights(ref.namespace)) return undefined;

    const { buildstatus, verdict } = buildStateOf(pkg);
    const presence = await presenceOf(pkg, context, signal);
    const moved =
      buildstatus === pkg.status?.buildstatus ? {} : { lastUpdateTimestamp: timestamp(new Date()) };
    const verdicts = { Ready: readinessOf(pkg, verdict, presence), BuildSucceeded: verdict };
    await writeStatus({ kube, kind: Packages, signal }, pkg, verdicts, { buildstatus, ...moved });
    return presence && { againInMs: jitter(askAgainMs(presence, currentCondition(pkg, "Ready"))) };
  };

  const queue = new WorkQueue({ reconcile, log });
  packages.onChange(({ object }) => queue.add(refOf(object)));
  tenants.onChange((namespace) => packages.inNamespace(namespace).forEach((pkg) => queue.add(refOf(pkg))));

  await whenSynced(packages);
  return { lead: (term) => queue.run(term, packages.all().map(refOf)) };
}
