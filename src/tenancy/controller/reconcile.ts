/** Reconciles a FissionTenant from its creation to its removal, as `decide.ts` and `offboard.ts` decide. */

import { tenantRoleName } from "../../api/rbac-rules.ts";
import type { Identity } from "../../api/identities.ts";
import { FissionTenants, type FissionTenant } from "../../api/kinds.ts";
import type { Ledger } from "../../api/ledger.ts";
import { Annotation, TENANT_FINALIZER } from "../../api/names.ts";
import type { TenantRecord } from "../../api/ledger-records.ts";
import { hashObject } from "../../base/data.ts";
import { SECOND } from "../../base/time.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { findCondition, progressing, type ConditionState } from "../../kube/conditions.ts";
import type { ReconcileRequest, ReconcileResult } from "../../kube/controller.ts";
import { RoleBindings } from "../../kube/kinds.ts";
import { setFinalizer } from "../../kube/metadata.ts";
import { isDeleting, type Stored } from "../../kube/objects.ts";
import type { KeyedContext } from "../../component/context.ts";
import { staticPlacementOf } from "../tenant-set.ts";
import { deleteWorkloads, deprovision, listLiveWorkloads, provision, refreshMountedKeys } from "./apply.ts";
import type { ComponentMonitor } from "./component-monitor.ts";
import { decideTenantAction, hasEnabledLabel, type ObservedTenant, type TenancyRules } from "./decide.ts";
import { provisioningSteps } from "./desired.ts";
import type { DisabledSettings } from "./disabled-settings.ts";
import type { TenantIdentifier } from "./identification.ts";
import type { TenantInformers } from "./informers.ts";
import { planMoveDrain, planOffboarding, planOrphanDrain, type DrainPlan } from "./offboard.ts";
import { drainingNamespaces, resolvePlacement, type ResolvedPlacement } from "./placement.ts";
import type { ResyncSchedule } from "./resync-schedule.ts";
import { advisoryConditions, identifiedCondition, readyCondition, type TenantConditions } from "./status.ts";
import type { ProvisioningSettings, TenantContext } from "./types.ts";

export interface TenantReconcilerDeps {
  kube: KubeClient;
  informers: TenantInformers;
  monitor: ComponentMonitor;
  resync: ResyncSchedule;
  records: Ledger<TenantRecord>;
  disabledSettings: DisabledSettings;
  identifier: TenantIdentifier;
  fission: KeyedContext["fission"];
  settings: TenancyRules & ProvisioningSettings;
}

type Tenant = Stored<FissionTenant>;
type Result = Promise<ReconcileResult<FissionTenant>>;

/** The status fields that tell the components not to start any pod for the tenant. */
const NOT_PLACED = { functionNamespace: "", builderNamespace: "" };

const MIGRATION_WINDOW_OPEN = progressing(
  "WindowOpen",
  'Pods that Fission created may still serve this tenant, and the master key may still be in its namespace. See "clad upgrade status".',
);

export class TenantReconciler {
  readonly #deps: TenantReconcilerDeps;
  /** By tenant: the key scope from which its Secrets were last derived. */
  readonly #keyScopes = new Map<string, string>();
  readonly #startedAt = performance.now();

  constructor(deps: TenantReconcilerDeps) {
    this.#deps = deps;
  }

  async reconcile({ ref, object: tenant, signal }: ReconcileRequest<FissionTenant>): Result {
    const { kube, resync, identifier, settings } = this.#deps;
    if (!tenant) return void resync.forget(ref.name);
    const context = { kube, signal, controlPlane: settings.controlPlane };
    const observed = this.#observe(tenant);
    const action = decideTenantAction(observed, settings);
    // The write of the finalizer queues the tenant again.
    if (action.type === "addFinalizer") return this.#setFinalizer(context, tenant, true);
    if (action.type === "provision") return this.#identifyAndProvision(context, tenant);

    resync.forget(ref.name);
    if (observed.activeName === ref.name) {
      identifier.forget(tenant.spec.namespace);
      this.#keyScopes.delete(tenant.spec.namespace);
    }
    if (action.type === "block") return this.#block(context, tenant, action.condition);
    if (action.type === "offboard") return this.#offboard(context, tenant);
    return action.type === "removeFinalizer" ? this.#setFinalizer(context, tenant, false) : undefined;
  }

  #observe(tenant: Tenant): ObservedTenant {
    const { informers } = this.#deps;
    const name = tenant.spec.namespace;
    return {
      tenant,
      namespace: informers.namespace(name),
      activeName: informers.activeTenantFor(name)?.metadata.name,
      workloadOwner: informers.byWorkloadNamespace(name)[0]?.spec.namespace,
    };
  }

  /** A Namespace gets no keys, and no other component gets rights in it, until the ledger says which tenant it is. */
  async #identifyAndProvision(context: TenantContext, tenant: Tenant): Result {
    const { resync, identifier, disabledSettings } = this.#deps;
    const { name } = tenant.metadata;
    const { blocking, warning } = await identifier.identify(context, tenant, resync.dueInMs(name) === 0);
    if (blocking) {
      resync.forget(name);
      return { ...(await this.#block(context, tenant, blocking)), requeueAfterMs: 2 * SECOND };
    }
    if (await disabledSettings.restore(context, tenant)) return { requeueAfterMs: 0 };
    const identity = identifier.identities.of(tenant.spec.namespace);
    const { identity: provisionedFor, workloadNamespaces = [] } = tenant.status ?? {};
    if (workloadNamespaces.length === 0 || identity.isCurrent(provisionedFor))
      return this.#provision(context, tenant, identity, warning);

    // The workload namespaces were those of an earlier tenant with this name, so the new tenant's keys must not go there.
    await this.#release(context, tenant, workloadNamespaces, "delete");
    // The write of the status queues the tenant again.
    return { conditions: {}, fields: { ...NOT_PLACED, workloadNamespaces: [] } };
  }

  async #provision(
    context: TenantContext,
    tenant: Tenant,
    identity: Identity,
    idWarning?: ConditionState,
  ): Result {
    const { informers, monitor, resync, fission, settings } = this.#deps;
    const { name, uid, generation, annotations } = tenant.metadata;
    const spec = informers.specOf(tenant);
    const placement = this.#placementOf(tenant);
    const hasMigrationWindow = fission.migrationWindowOf(spec.namespace) !== undefined;
    const steps = provisioningSteps({ ...tenant, spec }, placement, {
      ...settings,
      hasMigrationWindow,
    });
    const digest = hashObject([
      uid,
      generation,
      identity.latest,
      annotations?.[Annotation.checkRequested],
      hasMigrationWindow,
      steps.map(({ objects }) => objects),
    ]);
    let result = resync.cachedResult(name, digest);
    if (!result) {
      result = await provision(context, steps, !tenant.status);
      for (const orphan of await this.#findOrphanedNamespaces(context, tenant, placement))
        await this.#release(context, tenant, [orphan], planOrphanDrain(tenant, Date.now()));
      resync.record(name, digest, result);
    }
    const { failure } = result;
    // Components use a namespace as soon as the status names it, so the status moves only after provisioning succeeds.
    const { functionNamespace = "", builderNamespace = "" } = (failure ? tenant.status : placement) ?? {};
    const fields: Tenant["status"] = { functionNamespace, builderNamespace, identity: identity.latest };
    if (!failure) {
      // A tenant's keys change when a restore brings its id late, or when it reclaims an earlier tenant's name.
      const keyScope = identity.keyScope(spec.namespace);
      if ((this.#keyScopes.get(spec.namespace) ?? keyScope) !== keyScope)
        await refreshMountedKeys(
          context,
          [spec.namespace, ...placement.workloadNamespaces],
          hashObject(keyScope),
        );
      this.#keyScopes.set(spec.namespace, keyScope);
      fields.workloadNamespaces = await this.#releaseDrainedNamespaces(context, tenant, placement);
    }

    const conditions: TenantConditions = {
      ...result.conditions,
      Identified: idWarning ?? identifiedCondition(tenant, identity),
      WorkloadsPlaced: placement.condition,
      Isolated: hasMigrationWindow ? MIGRATION_WINDOW_OPEN : undefined,
      ...advisoryConditions(tenant, informers, settings),
    };
    const wasActive = findCondition(tenant, "WatchActive")?.status === "True" && functionNamespace !== "";
    conditions.WatchActive =
      conditions.Listed?.status === "False"
        ? conditions.Listed
        : monitor.watchCondition(spec.namespace, wasActive);
    conditions.Ready = readyCondition(tenant, conditions, failure);
    const drainPollMs = drainingNamespaces(placement).length > 0 ? 2 * SECOND : Infinity;
    return { conditions, fields, requeueAfterMs: Math.min(resync.dueInMs(name), drainPollMs) };
  }

  /** Returns the namespaces that were provisioned for the tenant but are in no status, as after a move that failed. */
  async #findOrphanedNamespaces(context: TenantContext, { spec }: Tenant, placement: ResolvedPlacement) {
    const { byNamespace, byWorkloadNamespace, namespacesLabelledFor } = this.#deps.informers;
    const orphans = [];
    for (const { metadata } of namespacesLabelledFor(spec.namespace)) {
      const { name } = metadata;
      if (
        placement.workloadNamespaces.includes(name) ||
        byNamespace.has(name) ||
        byWorkloadNamespace.has(name)
      )
        continue;
      const binding = { namespace: name, name: tenantRoleName("tenantcontroller") };
      if (await context.kube.get(RoleBindings, binding, { signal: context.signal })) orphans.push(name);
    }
    return orphans;
  }

  /** Deprovisions the workload namespaces that the tenant's pods have left, and returns those that it still has. */
  async #releaseDrainedNamespaces(context: TenantContext, tenant: Tenant, placement: ResolvedPlacement) {
    const { functionNamespace, builderNamespace } = tenant.status ?? {};
    // Until the status names the new namespaces, the components still start pods in the old ones.
    if (functionNamespace !== placement.functionNamespace || builderNamespace !== placement.builderNamespace)
      return placement.workloadNamespaces;
    const plan = planMoveDrain(this.#deps.settings.source.mode, performance.now() - this.#startedAt);
    const kept = new Set(placement.workloadNamespaces);
    for (const namespace of drainingNamespaces(placement))
      if ((await this.#release(context, tenant, [namespace], plan)) === "done") kept.delete(namespace);
    return [...kept];
  }

  /** Drains workload namespaces that the tenant no longer uses, and deprovisions them once that is done. */
  async #release(context: TenantContext, tenant: Tenant, namespaces: string[], plan: DrainPlan) {
    const state = await this.#drain(context, namespaces, plan);
    const steps = provisioningSteps(
      tenant,
      { ...NOT_PLACED, workloadNamespaces: namespaces },
      this.#deps.settings,
    );
    if (state === "done") await deprovision(context, steps, namespaces);
    return state;
  }

  /** Sets `Ready` and removes the other conditions, which may no longer be true. It deprovisions nothing. */
  async #block(context: TenantContext, tenant: Tenant, Ready: ConditionState): Result {
    const removed = Object.fromEntries(tenant.status?.conditions?.map(({ type }) => [type, undefined]) ?? []);
    // A duplicate keeps no workload namespaces in its status. The active FissionTenant then keeps or deprovisions them.
    const workloadNamespaces = this.#placementOf(tenant).workloadNamespaces.filter(
      (name) => Ready.reason !== "DuplicateTenant" && tenant.status?.workloadNamespaces?.includes(name),
    );
    // No executor manages these pods any more, and they would keep running after the tenant's namespace is gone.
    if (Ready.reason === "NamespaceTerminating") await this.#drain(context, workloadNamespaces, "delete");
    return { conditions: { ...removed, Ready }, fields: { ...NOT_PLACED, workloadNamespaces } };
  }

  async #offboard(context: TenantContext, tenant: Tenant): Result {
    const { informers, records, disabledSettings, identifier, settings } = this.#deps;
    const name = tenant.spec.namespace;
    const placement = this.#placementOf(tenant);
    const orphans = await this.#findOrphanedNamespaces(context, tenant, placement);
    await this.#drain(context, orphans, "delete");

    const plan = planOffboarding(this.#observe(tenant), settings.source.mode, Date.now());
    const workloadNamespaces = [...placement.workloadNamespaces, ...orphans];
    const namespaces = plan.includesOwnNamespace ? [...workloadNamespaces, name] : workloadNamespaces;
    if ((await this.#drain(context, namespaces, plan.drain)) === "draining") {
      const Ready = progressing("Offboarding", "Waiting for function pods to drain.");
      // The settings are saved at the start too, because the namespace may be enabled again before its pods have drained.
      if (findCondition(tenant, "Ready")?.reason !== Ready.reason)
        await disabledSettings.save(context, tenant);
      return { conditions: { Ready }, requeueAfterMs: SECOND / 2 };
    }

    const namespace = plan.includesOwnNamespace ? informers.namespace(name) : undefined;
    const labelled = namespace !== undefined && !isDeleting(namespace) && hasEnabledLabel(namespace);
    await disabledSettings.save(context, tenant);
    await records.write(name, { at: new Date().toISOString(), offboarded: { labelled } }, context.signal);
    await identifier.forgetGrants(name, context.signal);
    const steps = provisioningSteps(tenant, { ...placement, workloadNamespaces }, settings);
    await deprovision(context, steps, namespaces);
    return this.#setFinalizer(context, tenant, false);
  }

  /** Carries out a drain plan. After `done`, the namespaces may be deprovisioned. */
  async #drain(context: TenantContext, namespaces: string[], plan: DrainPlan): Promise<"done" | "draining"> {
    const lists = await Promise.all(namespaces.map((each) => listLiveWorkloads(context, each)));
    const workloads = lists.flat();
    if (plan !== "wait") await deleteWorkloads(context, workloads);
    return plan === "delete" || workloads.length === 0 ? "done" : "draining";
  }

  #placementOf(tenant: Tenant): ResolvedPlacement {
    const { informers, settings } = this.#deps;
    const { source, controlPlane } = settings;
    const requested =
      source.mode === "static" ? staticPlacementOf(source, tenant.spec.namespace) : informers.specOf(tenant);
    return resolvePlacement(tenant, requested, informers, controlPlane);
  }

  async #setFinalizer(context: TenantContext, tenant: Tenant, isWanted: boolean): Promise<undefined> {
    const target = { ...context, kind: FissionTenants };
    const patched = await setFinalizer(target, tenant, TENANT_FINALIZER, isWanted).catch(ignoreStatus(404));
    if (patched && isWanted) this.#deps.informers.tenants.updateFromWrite(patched);
  }
}
