import type { FissionTenant } from "../../api/kinds.ts";
import { Ledger, GLOBAL_SHARD } from "../../api/ledger.ts";
import { Annotation } from "../../api/names.ts";
import { EVERY_TENANT, type BudgetUsage } from "../../api/protocol.ts";
import { TENANCY_MIGRATION_RECORDS, TENANT_RECORDS } from "../../api/ledger-records.ts";
import { budgetOf, describeClaim, routeClaimsOf } from "../../api/tenants.ts";
import type { Change } from "../../kube/cache.ts";
import { findCondition } from "../../kube/conditions.ts";
import { isDeleting, refOf, type Stored } from "../../kube/objects.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import type { ElectedContext, KeyedContext, RunningComponent } from "../../component/context.ts";
import { Checks } from "./resync-schedule.ts";
import { awaitConfinement } from "./await-policy.ts";
import type { Provisions } from "./desired.ts";
import { Directory, namespacesNamedBy } from "./informers.ts";
import { enrolment } from "./namespace-controller.ts";
import { Identification } from "./identification.ts";
import { KeptSettings } from "./disabled-settings.ts";
import { Keeper } from "../keys/controller.ts";
import { Lifecycle } from "./reconcile.ts";
import { ObjectBudgets } from "./object-budgets.ts";
import { Peers } from "./component-monitor.ts";
import type { Rules } from "./status.ts";

export type TenantSettings = Omit<Rules & Provisions, "controlPlane" | "keys" | "hasWindow">;

/** Gives each FissionTenant its RoleBindings, ServiceAccounts and keys, and takes them back when it goes. */
export async function startTenantController(
  context: ElectedContext,
  given: TenantSettings,
): Promise<RunningComponent> {
  const { kube, log, keys, epochs, fission, controlPlane } = context;
  await awaitConfinement(context);
  const settings = { controlPlane, keys, ...given };
  const directory = new Directory(context);
  const records = new Ledger(context, TENANT_RECORDS);
  const kept = new KeptSettings(context, directory);
  const checks = new Checks();

  const queue = new WorkQueue({
    reconcile: (ref, signal) => lifecycle.reconcile(ref, signal),
    log,
    workers: 16,
  });
  const requeue = (tenants: Stored<FissionTenant>[]) => tenants.forEach((tenant) => queue.add(refOf(tenant)));
  const check = (name: string) => {
    for (const { metadata } of directory.claiming(name)) checks.hasten(metadata.name);
    requeue(directory.claiming(name));
  };
  const peers = new Peers(context, {
    onChange: (name) => requeue(name === EVERY_TENANT ? directory.tenants.all() : directory.claiming(name)),
    onSuspicion: check,
  });
  const keeper = new Keeper(context, { directory, peers, epochs, check }, () =>
    requeue(directory.tenants.all()),
  );
  const identification = new Identification(context, {
    directory,
    records,
    onChange: (name) => requeue(directory.claiming(name)),
  });
  const lifecycle = new Lifecycle({
    kube,
    directory,
    peers,
    checks,
    records,
    kept,
    identification,
    fission,
    settings,
  });

  // In static mode the namespaces of `default` come from our settings, so no index has them.
  directory.namespaces.onChange(({ object }) =>
    requeue([...directory.concerning(object.metadata.name), ...directory.claiming("default")]),
  );
  directory.tenants.onChange((change) => requeue([change.object, ...affectedBy(change, directory)]));
  for (const ledger of [fission.windows, epochs, kept.ledger])
    ledger.onChange((name) => requeue(directory.claiming(name)));
  const enrol = enrolment(context, { directory, records, rules: settings });
  const { source, defaults } = settings;
  const budgetFor = (name: string) =>
    budgetOf(
      (source.mode === "static" ? source.granted?.[name] : directory.governorOf(name)?.spec) ?? {},
      defaults,
    );
  const objects = new ObjectBudgets(context, directory, budgetFor);
  observe(context, directory);

  await Promise.all(
    [directory.tenants, directory.namespaces, records.informer, kept.ledger.informer, peers.pods].map(
      (each) => each.whenSynced(),
    ),
  );
  await identification.identities.ledger.informer.whenSynced();
  return {
    onStartedLeading(leaderSignal) {
      identification.onStartedLeading(leaderSignal);
      queue.run(leaderSignal, directory.tenants.all().map(refOf));
      enrol(leaderSignal);
      keeper.onStartedLeading(leaderSignal);
      objects.onStartedLeading(leaderSignal);
    },
    keyStatus: (tenant) => keeper.status(tenant),
    usageReportOf: (tenant) => peers.activityOf(tenant),
    hasNamespace: (name) => directory.namespace(name) !== undefined,
    async budgetUsageOf(name): Promise<BudgetUsage | undefined> {
      if (!directory.governorOf(name)) return undefined;
      return { budget: budgetFor(name), use: { ...(await peers.useOf(name)), ...objects.useOf(name) } };
    },
  };
}

/** The tenants that want a namespace or a route that this one has, or has just let go of. */
function affectedBy({ object, previous }: Change<Stored<FissionTenant>>, directory: Directory) {
  return [object, previous ?? object].flatMap((tenant) => [
    ...namespacesNamedBy(tenant).flatMap(directory.concerning),
    ...routeClaimsOf(tenant.spec).map(describeClaim).flatMap(directory.owning),
  ]);
}

/** The metrics of tenancy, and the flip. The installer makes that, but its log goes with its Job. */
function observe(context: KeyedContext, directory: Directory): void {
  const { log, metrics } = context;
  const tenants = () => directory.tenants.all().filter((tenant) => !isDeleting(tenant));
  metrics.gauge(
    "cladding_tenants_not_ready",
    "FissionTenants that are not Ready, each with its reason.",
    () =>
      tenants().flatMap((tenant) => {
        const { status, reason = "New" } = findCondition(tenant, "Ready") ?? {};
        return status === "True" ? [] : [[{ tenant: tenant.metadata.name, reason }, 1]];
      }),
    ["tenant", "reason"],
  );
  metrics.gauge(
    "cladding_tenants_held",
    "Namespaces that are served only because the flip from static mode would have dropped them.",
    () => tenants().filter(({ metadata }) => metadata.annotations?.[Annotation.madeBy] === "flip").length,
  );

  const flips = new Ledger(context, TENANCY_MIGRATION_RECORDS);
  flips.onChange(() => {
    const flip = flips.read(GLOBAL_SHARD);
    if (flip)
      log[flip.differences.length > 0 ? "warn" : "info"]("the source of tenants was flipped", { ...flip });
  });
}
