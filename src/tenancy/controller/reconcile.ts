import { tenantRoleName } from "../../api/rbac-rules.ts";
import type { Identity } from "../../api/identities.ts";
import { FissionTenants, type FissionTenant } from "../../api/kinds.ts";
import type { Ledger } from "../../api/ledger.ts";
import { Annotation, TENANT_FINALIZER } from "../../api/names.ts";
import type { TenantRecord } from "../../api/ledger-records.ts";
import { isReservedNamespace, type Placement } from "../../api/tenants.ts";
import { hashObject } from "../../base/data.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { findCondition, progressing, writeStatus, type ConditionState } from "../../kube/conditions.ts";
import { RoleBindings } from "../../kube/kinds.ts";
import { isDeleting, refOf, type Stored } from "../../kube/objects.ts";
import type { Reconciler } from "../../kube/work-queue.ts";
import type { FissionState } from "../../takeover/runtime/fission-state.ts";
import type { Checks } from "./resync-schedule.ts";
import { provisioningSteps, type Provisions, type Step } from "./desired.ts";
import type { Directory } from "./informers.ts";
import type { Identification } from "./identification.ts";
import type { KeptSettings } from "./disabled-settings.ts";
import type { Peers } from "./component-monitor.ts";
import { siteOf, vacated, type Site } from "./placement.ts";
import { deprovision, provision, refreshKeys, workloadsIn, type Outcome, type Pass } from "./apply.ts";
import {
  identityVerdict,
  isLabelled,
  obstacle,
  readiness,
  remarks,
  type Rules,
  type Verdicts,
} from "./status.ts";

export interface LifecycleOptions {
  kube: KubeClient;
  directory: Directory;
  peers: Peers;
  checks: Checks;
  records: Ledger<TenantRecord>;
  kept: KeptSettings;
  identification: Identification;
  fission: Pick<FissionState, "migrationWindowOf">;
  settings: Rules & Provisions;
}

type Tenant = Stored<FissionTenant>;

/** A leaving tenant's pods get this long to drain. After that they are deleted, and its rights go anyway. */
const DRAIN_LIMIT_MS = 10 * MINUTE;

/** For pods that no executor stops. It covers a request with the default timeout. */
const GRACE_SECONDS = 65;

const NOWHERE = { functionNamespace: "", builderNamespace: "" };

const WINDOW_OPEN = progressing(
  "WindowOpen",
  'Pods that Fission made may still serve here, and its master key may be here too. See "clad upgrade status".',
);

/** Takes each FissionTenant from its creation to its removal. */
export class Lifecycle {
  readonly #options: LifecycleOptions;
  /** By namespace: what the keys that we last wrote there derive from. */
  readonly #keyScopes = new Map<string, string>();
  readonly #startedAt = performance.now();

  constructor(options: LifecycleOptions) {
    this.#options = options;
  }

  readonly reconcile: Reconciler = async (ref, signal) => {
    const { kube, directory, checks, identification, settings } = this.#options;
    const pass = { kube, signal };
    const tenant = directory.tenants.get(ref);
    const blocked = tenant && obstacle(tenant, directory, settings, isProvisioned(tenant));
    if (tenant && !isDeleting(tenant) && !blocked)
      return this.#identify(pass, await this.#setFinalizer(pass, tenant, true));

    checks.forget(ref.name);
    if (tenant && directory.governorOf(tenant.spec.namespace) === tenant) {
      identification.forget(tenant.spec.namespace);
      this.#keyScopes.delete(tenant.spec.namespace);
    }
    if (tenant && isDeleting(tenant)) return this.#offboard(pass, tenant);
    if (tenant && blocked) await this.#block(pass, tenant, blocked);
    return undefined;
  };

  /** No component gets rights in a Namespace, and it gets no keys, before the ledger says which tenant it is. */
  async #identify(pass: Pass, tenant: Tenant) {
    const { checks, identification, kept, settings } = this.#options;
    const { name } = tenant.metadata;
    const { obstacle: unknown, flaw } = await identification.identify(
      pass,
      tenant,
      checks.dueInMs(name) === 0,
    );
    if (unknown) {
      checks.forget(name);
      await this.#block(pass, tenant, unknown);
      return { requeueAfterMs: 2 * SECOND };
    }
    if (await kept.restore(pass, tenant)) return { requeueAfterMs: 0 };
    const identity = identification.identities.of(tenant.spec.namespace);
    const { identity: servedAs, workloadNamespaces: away = [] } = tenant.status ?? {};
    if (away.length === 0 || identity.isPresent(servedAs)) return this.#onboard(pass, tenant, identity, flaw);

    // Where the pods of the tenant before have run, this one's keys must not go.
    await this.#hasDrained(pass, away, true);
    await deprovision(pass, provisioningSteps(tenant, { ...NOWHERE, away }, settings), away);
    await this.#writeStatus(pass, tenant, {}, { ...NOWHERE, workloadNamespaces: [] });
    return { requeueAfterMs: 0 };
  }

  async #onboard(pass: Pass, tenant: Tenant, identity: Identity, flaw: ConditionState | undefined) {
    const { directory, peers, checks, fission, settings } = this.#options;
    const { name, uid, generation, annotations } = tenant.metadata;
    const spec = directory.specOf(tenant);
    const site = this.#siteOf(tenant);
    const hasWindow = fission.migrationWindowOf(tenant.spec.namespace) !== undefined;
    const steps = provisioningSteps({ ...tenant, spec }, site, { ...settings, hasWindow });
    const digest = hashObject([
      uid,
      generation,
      identity.latest,
      annotations?.[Annotation.checkRequested],
      hasWindow,
      steps.map(({ objects }) => objects),
    ]);
    const { verdicts: made, failure } =
      checks.current(name, digest) ??
      checks.record(name, digest, await this.#check(pass, tenant, site, steps));

    if (!failure) await this.#followKeys(pass, spec.namespace, site, identity.keyScope(spec.namespace));

    const left = failure || isMoving(tenant, site) ? [] : await this.#vacate(pass, tenant, site);
    const { functionNamespace, builderNamespace } = site;
    // Components use a namespace as soon as the status names it, so a new one must be complete by then.
    const placed = failure
      ? presentPlace(tenant)
      : {
          functionNamespace,
          builderNamespace,
          workloadNamespaces: site.away.filter((each) => !left.includes(each)),
        };

    const verdicts: Verdicts = {
      ...made,
      Identified: flaw ?? identityVerdict(tenant, identity),
      WorkloadsPlaced: site.verdict,
      Isolated: hasWindow ? WINDOW_OPEN : undefined,
      ...remarks(tenant, directory, settings),
    };
    const wasActive =
      findCondition(tenant, "WatchActive")?.status === "True" && Boolean(placed.functionNamespace);
    verdicts.WatchActive =
      verdicts.Listed?.status === "False"
        ? verdicts.Listed
        : peers.verdictOn(tenant.spec.namespace, wasActive);
    await this.#writeStatus(
      pass,
      tenant,
      { ...verdicts, Ready: readiness(tenant, verdicts, failure) },
      { ...placed, identity: identity.latest },
    );
    return {
      requeueAfterMs: Math.min(checks.dueInMs(name), vacated(site).length > 0 ? 2 * SECOND : Infinity),
    };
  }

  /** A tenant's keys change when its id comes late, or when it reclaims a name. */
  async #followKeys(pass: Pass, home: string, site: Site, scope: string): Promise<void> {
    if ((this.#keyScopes.get(home) ?? scope) !== scope)
      for (const namespace of [home, ...site.away]) await refreshKeys(pass, namespace, hashObject(scope));
    this.#keyScopes.set(home, scope);
  }

  async #check(pass: Pass, tenant: Tenant, site: Site, steps: [Step, ...Step[]]): Promise<Outcome> {
    const outcome = await provision(pass, steps, !tenant.status);
    // Not at once: a restore may have brought the pods there, and has yet to bring the spec that names the place.
    const isSettled = Date.now() - Date.parse(tenant.metadata.creationTimestamp ?? "") > DRAIN_LIMIT_MS;
    for (const stray of await this.#straysOf(pass, tenant, site)) {
      if ((await this.#hasDrained(pass, [stray], isSettled)) || isSettled)
        await deprovision(
          pass,
          provisioningSteps(tenant, { ...site, away: [stray] }, this.#options.settings),
          [stray],
        );
    }
    return outcome;
  }

  /** Namespaces that were provisioned for the tenant and are in no status, as after a move that failed. */
  async #straysOf({ kube, signal }: Pass, { spec }: Tenant, site: Site): Promise<string[]> {
    const { directory } = this.#options;
    const strays = [];
    for (const { metadata } of directory.givenTo(spec.namespace)) {
      const { name: namespace } = metadata;
      if (
        site.away.includes(namespace) ||
        directory.claiming.has(namespace) ||
        directory.occupying.has(namespace)
      )
        continue;
      if (await kube.get(RoleBindings, { namespace, name: tenantRoleName("tenantcontroller") }, { signal }))
        strays.push(namespace);
    }
    return strays;
  }

  /** Gives up the namespaces that the tenant's pods have left, and says which. */
  async #vacate(pass: Pass, tenant: Tenant, site: Site): Promise<string[]> {
    const { settings } = this.#options;
    // In static mode the new executor knows only the new place, while routers from before the upgrade still use the old.
    const unattended =
      settings.source.mode === "static" && performance.now() - this.#startedAt > DRAIN_LIMIT_MS;
    const left = [];
    for (const namespace of vacated(site)) {
      if (await this.#hasDrained(pass, [namespace], unattended)) left.push(namespace);
    }
    await deprovision(pass, provisioningSteps(tenant, site, settings), left);
    return left;
  }

  /** Nothing is removed, and no condition that may have ceased to hold is kept. */
  async #block(pass: Pass, tenant: Tenant, Ready: ConditionState): Promise<void> {
    const stale = Object.fromEntries(tenant.status?.conditions?.map(({ type }) => [type, undefined]) ?? []);
    // What a duplicate had is now for the tenant in charge to keep or to clear.
    const away = this.#siteOf(tenant).away.filter(
      (name) => Ready.reason !== "DuplicateTenant" && tenant.status?.workloadNamespaces?.includes(name),
    );
    // No executor looks after these any more, and they would run on after the tenant's own namespace has gone.
    if (Ready.reason === "NamespaceTerminating") await this.#hasDrained(pass, away, true);
    await this.#writeStatus(pass, tenant, { ...stale, Ready }, { ...NOWHERE, workloadNamespaces: away });
  }

  async #offboard(pass: Pass, tenant: Tenant) {
    const { directory, records, kept, identification, settings } = this.#options;
    const { controlPlane, source } = settings;
    const home = tenant.spec.namespace;
    if (!tenant.metadata.finalizers?.includes(TENANT_FINALIZER)) return undefined;

    const inCharge = directory.governorOf(home)?.metadata.name === tenant.metadata.name;
    // A listed namespace goes on being served, and needs what it has.
    const listed = source.mode === "static" && source.namespaces.includes(home);
    if (inCharge && !listed && !isReservedNamespace(home, controlPlane) && !directory.occupying.has(home)) {
      const known = this.#siteOf(tenant);
      const strays = await this.#straysOf(pass, tenant, known);
      await this.#hasDrained(pass, strays, true);
      const site = { ...known, away: [...known.away, ...strays] };
      const found = directory.namespace(home);
      const namespace = found && isLabelled(directory, home) && cameAfter(found, tenant) ? undefined : found;
      const namespaces = [...site.away, ...(namespace ? [home] : [])];
      const overdue = Date.now() - Date.parse(tenant.metadata.deletionTimestamp ?? "") > DRAIN_LIMIT_MS;
      const unattended = source.mode === "static" || !isProvisioned(tenant);
      if (!(await this.#hasDrained(pass, namespaces, unattended || overdue)) && !overdue) {
        await this.#noteDraining(pass, tenant);
        return { requeueAfterMs: SECOND / 2 };
      }
      const labelled = namespace !== undefined && !isDeleting(namespace) && isLabelled(directory, home);
      await kept.keep(pass, tenant);
      await records.write(home, { at: new Date().toISOString(), offboarded: { labelled } }, pass.signal);
      await identification.forgetGrants(home, pass.signal);
      await deprovision(pass, provisioningSteps(tenant, site, settings), namespaces);
    }
    await this.#setFinalizer(pass, tenant, false).catch(ignoreStatus(404));
    return undefined;
  }

  async #noteDraining(pass: Pass, tenant: Tenant): Promise<void> {
    const Ready = progressing("Offboarding", "Waiting for function pods to drain.");
    // On the first pass, since the namespace may be enabled again before its pods have drained.
    if (findCondition(tenant, "Ready")?.reason !== Ready.reason) await this.#options.kept.keep(pass, tenant);
    await this.#writeStatus(pass, tenant, { Ready });
  }

  /** With `unattended`, no executor is going to remove what is left, so we do. */
  async #hasDrained(pass: Pass, namespaces: string[], unattended: boolean): Promise<boolean> {
    const { controlPlane } = this.#options.settings;
    const workloads = (
      await Promise.all(namespaces.map((each) => workloadsIn(pass, each, controlPlane)))
    ).flat();
    if (unattended)
      // Pods before their Deployment, with which they would get the grace period that the tenant has chosen.
      for (const { kind, ref } of workloads.toReversed())
        await pass.kube.delete(kind, ref, { gracePeriodSeconds: GRACE_SECONDS, signal: pass.signal });
    return workloads.length === 0;
  }

  #siteOf(tenant: Tenant): Site {
    const { directory, settings } = this.#options;
    const { source, controlPlane } = settings;
    const ofStatic: Placement =
      source.mode === "static" && tenant.spec.namespace === "default" ? source.placement : {};
    const wanted = source.mode === "static" ? ofStatic : directory.specOf(tenant);
    return siteOf(tenant, wanted, { directory, controlPlane, provisioned: isProvisioned(tenant) });
  }

  async #writeStatus(pass: Pass, tenant: Tenant, verdicts: Verdicts, fields: FissionTenant["status"] = {}) {
    const written = await writeStatus({ ...pass, kind: FissionTenants }, tenant, verdicts, fields);
    if (written) this.#options.directory.tenants.updateFromWrite(written);
  }

  async #setFinalizer({ kube, signal }: Pass, tenant: Tenant, wanted: boolean): Promise<Tenant> {
    const { finalizers = [], resourceVersion } = tenant.metadata;
    if (finalizers.includes(TENANT_FINALIZER) === wanted) return tenant;
    const changed = wanted
      ? [...finalizers, TENANT_FINALIZER]
      : finalizers.filter((name) => name !== TENANT_FINALIZER);
    return kube.patch(
      FissionTenants,
      refOf(tenant),
      { metadata: { finalizers: changed, resourceVersion } },
      { signal },
    );
  }
}

/** Its conditions say nothing of that: Fission's controller writes the same ones, for bindings of its own. */
function isProvisioned({ status }: FissionTenant): boolean {
  return Boolean(status?.functionNamespace);
}

/** Made since the tenant was deleted, as by a restore. Its pods are not the tenant's, and its label is a new request. */
function cameAfter({ metadata: { creationTimestamp: madeAt = "" } }: Stored, { metadata }: Tenant): boolean {
  return madeAt > (metadata.creationTimestamp ?? "") && madeAt >= (metadata.deletionTimestamp ?? "");
}

function presentPlace({ status }: FissionTenant): NonNullable<FissionTenant["status"]> {
  const { functionNamespace = "", builderNamespace = "" } = status ?? {};
  return { functionNamespace, builderNamespace };
}

/** Whether the components have yet to be told of this site. */
function isMoving({ status }: FissionTenant, site: Site): boolean {
  return (
    status?.functionNamespace !== site.functionNamespace || status.builderNamespace !== site.builderNamespace
  );
}
