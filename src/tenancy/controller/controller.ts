/** Starts the `tenantcontroller` component: it creates the controllers of tenancy and connects their watches. */

import type { FissionTenant } from "../../api/kinds.ts";
import { Ledger, GLOBAL_SHARD } from "../../api/ledger.ts";
import { Annotation } from "../../api/names.ts";
import { EVERY_TENANT, type BudgetUsage } from "../../api/protocol.ts";
import { TENANCY_MIGRATION_RECORDS, TENANT_RECORDS } from "../../api/ledger-records.ts";
import { budgetOf, describeClaim, routeClaimsOf } from "../../api/tenants.ts";
import type { Change } from "../../kube/cache.ts";
import { findCondition } from "../../kube/conditions.ts";
import { Controller, watch } from "../../kube/controller.ts";
import { isDeleting, refOf, type Stored } from "../../kube/objects.ts";
import type { ElectedContext, KeyedContext, RunningComponent } from "../../component/context.ts";
import { KeyController } from "../keys/controller.ts";
import { waitForAdmissionPolicy } from "./await-policy.ts";
import { ComponentMonitor } from "./component-monitor.ts";
import type { TenancyRules } from "./decide.ts";
import { DisabledSettings } from "./disabled-settings.ts";
import { TenantIdentifier } from "./identification.ts";
import { identityBackfillController } from "./identity-backfill.ts";
import { TenantInformers, namespacesNamedBy } from "./informers.ts";
import { namespaceController } from "./namespace-controller.ts";
import { objectBudgets } from "./object-budgets.ts";
import { protectedRoutesController } from "./protected-routes.ts";
import { TenantReconciler } from "./reconcile.ts";
import { ResyncSchedule } from "./resync-schedule.ts";
import type { ProvisioningSettings } from "./types.ts";
import { labelRecordsController } from "./label-records.ts";

export type TenantSettings = Omit<TenancyRules & ProvisioningSettings, "controlPlane" | "keys">;

/** Gives each FissionTenant its RoleBindings, ServiceAccounts and keys, and removes them when it is deleted. */
export async function startTenantController(
  context: ElectedContext,
  tenantSettings: TenantSettings,
): Promise<RunningComponent> {
  const { kube, keys, epochs, fission, controlPlane } = context;
  await waitForAdmissionPolicy(context);
  const settings = { controlPlane, keys, ...tenantSettings };
  const informers = new TenantInformers(context);
  const records = new Ledger(context, TENANT_RECORDS);
  const disabledSettings = new DisabledSettings(context, informers);
  const resync = new ResyncSchedule();

  const tenantRefs = (name: string) =>
    (name === EVERY_TENANT ? informers.tenants.all() : informers.byNamespace(name)).map(refOf);
  const controller = new Controller(context, {
    name: "fissiontenant",
    for: informers.tenants,
    watches: [
      watch(informers.tenants, (change) => tenantsAffectedBy(change, informers).map(refOf)),
      // In static mode the workload namespaces of `default` come from the chart's values, so no index has them.
      watch(informers.namespaces, ({ object }) => [
        ...informers.byAnyNamespace(object.metadata.name).map(refOf),
        ...tenantRefs("default"),
      ]),
      ...[fission.windows, epochs, disabledSettings.ledger].map((ledger) => watch(ledger, tenantRefs)),
    ],
    reconcile: (request) => reconciler.reconcile(request),
    workers: 16,
  });
  const enqueue = (name: string) => tenantRefs(name).forEach((ref) => controller.enqueue(ref));
  const requestRepair = (name: string) => {
    for (const { metadata } of informers.byNamespace(name)) resync.expedite(metadata.name);
    enqueue(name);
  };
  const monitor = new ComponentMonitor(context, { onChange: enqueue, onRepairRequest: requestRepair });
  const keyController = new KeyController(context, { informers, monitor, requestRepair, enqueue });
  const identifier = new TenantIdentifier(context, informers, enqueue);
  const deps = { kube, informers, monitor, resync, records, disabledSettings, identifier, fission, settings };
  const reconciler: TenantReconciler = new TenantReconciler(deps);

  const { source, defaults } = settings;
  const grantsOf = (name: string) =>
    source.mode === "static" ? source.granted?.[name] : informers.activeTenantFor(name)?.spec;
  const budgetFor = (name: string) => budgetOf(grantsOf(name) ?? {}, defaults);
  const budgets = objectBudgets(context, informers, budgetFor);
  const controllers = [
    identityBackfillController(context, informers, records),
    controller,
    namespaceController(context, { informers, records, rules: settings }),
    labelRecordsController(context, informers),
    keyController,
    budgets.controller,
    protectedRoutesController(context),
  ];
  registerMetrics(context, informers);
  logTenancyMigration(context);

  const ledgers = [records, disabledSettings.ledger, identifier.identities.ledger];
  const caches = [
    informers.tenants,
    informers.namespaces,
    monitor.pods,
    ...ledgers.map((each) => each.informer),
  ];
  await Promise.all(caches.map((cache) => cache.whenSynced()));
  return {
    onStartedLeading: (leaderSignal) => controllers.forEach((each) => each.start(leaderSignal)),
    keyStatus: (tenant) => keyController.status(tenant),
    usageReportOf: (tenant) => monitor.usageReportOf(tenant),
    hasNamespace: (name) => informers.namespace(name) !== undefined,
    async budgetUsageOf(name): Promise<BudgetUsage | undefined> {
      if (!informers.activeTenantFor(name)) return undefined;
      const use = { ...(await monitor.budgetUsageOf(name)), ...budgets.usageOf(name) };
      return { budget: budgetFor(name), use };
    },
  };
}

/** Returns the tenants that name a namespace or claim a route that the changed tenant has, or had before the change. */
function tenantsAffectedBy({ object, previous }: Change<Stored<FissionTenant>>, informers: TenantInformers) {
  return [object, previous ?? object].flatMap((tenant) => [
    ...namespacesNamedBy(tenant).flatMap(informers.byAnyNamespace),
    ...routeClaimsOf(tenant.spec).map(describeClaim).flatMap(informers.byRouteClaim),
  ]);
}

function registerMetrics({ metrics }: KeyedContext, informers: TenantInformers): void {
  const tenants = () => informers.tenants.all().filter((tenant) => !isDeleting(tenant));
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
    "FissionTenants that Cladding created so that their namespaces stayed served after the migration from static mode.",
    () => tenants().filter(({ metadata }) => metadata.annotations?.[Annotation.madeBy] === "flip").length,
  );
}

/** Logs the migration from static mode. The installer performs it, but the installer's log is deleted with its Job. */
function logTenancyMigration(context: KeyedContext): void {
  const migrations = new Ledger(context, TENANCY_MIGRATION_RECORDS);
  migrations.onChange(() => {
    const migration = migrations.read(GLOBAL_SHARD);
    const level = migration?.differences.length ? "warn" : "info";
    if (migration) context.log[level]("the tenancy mode was changed from static", { ...migration });
  });
}
