/** Runs the checks on a snapshot, and builds the report for the installation and for each tenant. */

import { methodsOf } from "../../api/defaults.ts";
import { withoutGrants } from "../../api/grants.ts";
import { grantsArchives } from "../../api/identities.ts";
import type { HttpTrigger } from "../../api/kinds.ts";
import { authOf, openRoutesBeside } from "../../api/route-auth.ts";
import { exposedHostsOf, isCatchAll } from "../../api/routes.ts";
import {
  allowedOf,
  budgetOf,
  BUDGETS,
  type Allowed,
  type BudgetName,
  type TenantSpec,
} from "../../api/tenants.ts";
import { currentCondition, findCondition } from "../../kube/conditions.ts";
import { refOf, type Stored } from "../../kube/objects.ts";
import { claimOf } from "../../router/routing/route.ts";
import { breach, notice, abbreviateList, unchecked, type Finding } from "./findings.ts";
import { identityFindings, identityOf } from "./identity.ts";
import { exposedMasterKeyFindings, checkMasterKey } from "./master-key.ts";
import { controlPlaneNetworkFindings, tenantNetworkFindings } from "./network.ts";
import type { ProbeReport } from "./probe.ts";
import { AccessIndex, type Reader } from "./access-index.ts";
import { mapLimited } from "./namespaced-list.ts";
import { flowsOf, type Flow } from "./flows.ts";
import { admissionFindings, settingFindings, settingsOf, type AuditedSettings } from "./settings.ts";
import type { AuditedTenant, ClusterSnapshot } from "./snapshot.ts";
import { CONFIG_MAPS, SECRETS, type SharedKind } from "../../propagation/shared-kinds.ts";

export interface RouteReport {
  name: string;
  /** The host and path. A prefix ends with `*`. */
  path: string;
  methods: string[];
  /** Whether the route is served without a token or a key. */
  public: boolean | null;
  /** The credential that the route asks for: its `type`, and the settings of that type. */
  auth: NonNullable<HttpTrigger["spec"]["auth"]>;
  /** Whether a caller needs a router token, in addition to that credential. */
  needsRouterToken: boolean | null;
  /** The hosts on which an Ingress or a Gateway exposes the route. */
  exposedOn: string[];
}

/** The report on one tenant. A field is `null` if it could not be checked, and a finding gives the reason. */
export interface TenantReport {
  name: string;
  namespaces: string[];
  /** The subjects with access, in addition to the report's `readersOfEveryTenant`. */
  readers: Reader[];
  routes: RouteReport[] | null;
  secrets: { in: Flow[]; out: Flow[] } | null;
  configMaps: TenantReport["secrets"];
  holdsMasterKey: boolean | null;
  limitsOff: BudgetName[] | null;
  grants: (Allowed & { archivesOf?: string[] }) | null;
}

export interface AuditReport {
  /** `incomplete` means that no breach was found, but some checks could not run. */
  result: "breach" | "incomplete" | "clean";
  controlPlane: string;
  mode: string | null;
  /** A finding without a `tenant` applies to the whole installation. */
  findings: (Finding & { tenant?: string })[];
  readersOfEveryTenant: Reader[];
  tenants: TenantReport[];
  probe?: Omit<ProbeReport, "findings">;
}

const UNRESTRICTED_EGRESS = { blockedRanges: [], openPorts: [] };

const LIMITS_UNCHECKED =
  "You may not read the FissionTenant, the ledger or the installation's settings, so the tenant's limits, grants and egress rules were not checked.";

const LEVELS: Finding["level"][] = ["breach", "unchecked", "notice"];

export async function buildReport(snapshot: ClusterSnapshot, probed?: ProbeReport): Promise<AuditReport> {
  const settings = settingsOf(snapshot);
  const access = new AccessIndex(snapshot);
  const audited = await mapLimited(snapshot.audited, (tenant) =>
    auditTenant(tenant, snapshot, settings, access),
  );
  const findings = [
    ...settingFindings(snapshot),
    ...admissionFindings(snapshot),
    ...controlPlaneNetworkFindings(snapshot),
    ...exposedMasterKeyFindings(snapshot),
    ...access.shared.findings,
    ...(probed?.findings ?? []),
    ...audited.flatMap(({ report, findings: own }) => own.map((each) => ({ ...each, tenant: report.name }))),
  ].sort((a, b) => LEVELS.indexOf(a.level) - LEVELS.indexOf(b.level));

  const worst = findings[0]?.level;
  return {
    result: worst === "breach" ? "breach" : worst === "unchecked" ? "incomplete" : "clean",
    controlPlane: snapshot.controlPlane,
    mode: settings?.mode ?? null,
    findings,
    readersOfEveryTenant: access.shared.readers,
    tenants: audited.map(({ report }) => report),
    probe: probed && { from: probed.from, connections: probed.connections },
  };
}

async function auditTenant(
  tenant: AuditedTenant,
  snapshot: ClusterSnapshot,
  settings: AuditedSettings | undefined,
  access: AccessIndex,
): Promise<{ report: TenantReport; findings: Finding[] }> {
  const { name, namespaces } = tenant;
  const { limitsOff = null, grants = null } = limitsAndGrantsOf(tenant, snapshot, settings) ?? {};
  const { readers, findings: accessFindings } = access.of(tenant);
  const master = checkMasterKey(tenant, snapshot);
  const served = snapshot.routes(name)?.filter(mayBeServed);
  const flows = async (kind: SharedKind) => {
    const inspector = snapshot.inspectorFor(name, kind);
    return inspector ? flowsOf(name, inspector) : null;
  };
  const [secrets, configMaps] = [await flows(SECRETS), await flows(CONFIG_MAPS)];
  const egress = settings && grants && !grants.metadataService ? settings.egress : UNRESTRICTED_EGRESS;

  const findings = [
    ...accessFindings,
    ...master.findings,
    ...identityFindings(tenant, snapshot),
    ...tenantNetworkFindings(tenant, egress, snapshot),
    ...(served ? catchAllFindings(name, served, grants) : []),
    ...openRouteFindings(served ?? []),
    ...archiveFindings(tenant, snapshot, settings?.mode),
    ...(served ? [] : [unchecked("routes", `You may not list HTTPTriggers in ${name}.`)]),
    ...(secrets ? [] : [unchecked("secret-flows", `You may not list Secrets in ${name}.`)]),
    ...(configMaps ? [] : [unchecked("configmap-flows", `You may not list ConfigMaps in ${name}.`)]),
    ...(grants ? [] : [unchecked("budget", LIMITS_UNCHECKED)]),
  ];
  const routes = served?.map((trigger) => routeOf(trigger, settings)) ?? null;
  const holdsMasterKey = master.holds;
  return {
    report: { name, namespaces, readers, routes, secrets, configMaps, holdsMasterKey, limitsOff, grants },
    findings,
  };
}

/** Returns the tenant's spec as the components apply it, without the grants that they withhold. */
function effectiveSpec(
  { name, object }: AuditedTenant,
  snapshot: ClusterSnapshot,
  mode?: string,
): Partial<TenantSpec> {
  const identity = identityOf(name, snapshot);
  const spec = object && withoutGrants(object.spec, identity.withheld);
  if (mode !== "static") return spec ?? {};
  // In static mode only the tenant controller reads FissionTenants. It creates the NetworkPolicy, so
  // `metadataService` still comes from the spec.
  const { allow, budget } =
    (identity.isCurrent(undefined) ? snapshot.upgradeGrants?.get(name) : undefined) ?? {};
  const { metadataService: _, ...others } = allow ?? {};
  const metadataService = spec?.allow?.metadataService;
  return { budget, allow: { ...others, ...(metadataService !== undefined && { metadataService }) } };
}

function limitsAndGrantsOf(
  tenant: AuditedTenant,
  snapshot: ClusterSnapshot,
  settings: AuditedSettings | undefined,
) {
  if (!settings || !snapshot.tenants || !snapshot.identities) return undefined;
  const spec = effectiveSpec(tenant, snapshot, settings.mode);
  const limits = budgetOf(spec, settings.defaults);
  const given = Object.entries({ ...allowedOf(spec, settings.defaults), archivesOf: spec.archivesOf });
  const granted = given.filter(([, value]) => (Array.isArray(value) ? value.length > 0 : value));
  return {
    limitsOff: BUDGETS.filter((name) => limits[name] === undefined),
    grants: Object.fromEntries(granted) as NonNullable<TenantReport["grants"]>,
  };
}

/**
 * Returns whether the router may be serving the route. The router serves a route before it updates the
 * status.
 */
function mayBeServed(trigger: HttpTrigger): boolean {
  return !currentCondition(trigger, "RouteAdmitted") || Boolean(trigger.status?.admittedPath);
}

function routeOf(trigger: Stored<HttpTrigger>, settings: AuditedSettings | undefined): RouteReport {
  const { metadata, spec, status } = trigger;
  const admitted = currentCondition(trigger, "RouteAdmitted") && status?.admittedMethods;
  const auth = authOf(trigger);
  const needsRouterToken = auth?.type === "tenant" ? false : (settings?.requiresToken ?? null);
  return {
    name: metadata.name,
    path: claimOf(trigger),
    methods: admitted ?? methodsOf(trigger),
    public: auth ? false : needsRouterToken === null ? null : !needsRouterToken,
    auth: auth ?? { type: "none" },
    needsRouterToken,
    exposedOn: findCondition(trigger, "Exposed")?.status === "True" ? exposedHostsOf(spec) : [],
  };
}

function catchAllFindings(tenant: string, served: HttpTrigger[], grants: TenantReport["grants"]): Finding[] {
  // A status from before the last spec change says nothing about the new path.
  const names = served
    .filter((trigger) => isCatchAll(trigger.spec) && currentCondition(trigger, "RouteAdmitted"))
    .map((trigger) => refOf(trigger).name);
  if (names.length === 0) return [];
  const message = `Tenant ${tenant} has a catch-all route (HTTPTrigger ${abbreviateList(names)}). It receives the requests that match no other route, including their credentials.`;
  if (!grants || grants.catchAllRoutes) return [notice("catch-all-route", message)];
  const fix =
    "Give each route a host or a literal first segment, and check that the router has this release's version.";
  return [breach("catch-all-route", `${message} The tenant has no grant for catch-all routes.`, fix)];
}

function openRouteFindings(served: HttpTrigger[]): Finding[] {
  const open = new Set(served.filter(authOf).flatMap(openRoutesBeside(served)));
  if (open.size === 0) return [];
  const names = abbreviateList([...open].map((trigger) => refOf(trigger).name));
  const message = `A function that has a protected route also has an open one (HTTPTrigger ${names}).`;
  return [notice("open-route", message, "Protect or delete the open route, unless it is meant to be open.")];
}

function archiveFindings(
  { name }: AuditedTenant,
  snapshot: ClusterSnapshot,
  mode: string | undefined,
): Finding[] {
  const identity = identityOf(name, snapshot);
  return (snapshot.tenants ?? [])
    .filter((other) => other.name !== name && other.object?.spec.archivesOf?.length)
    .filter((other) =>
      grantsArchives(effectiveSpec(other, snapshot, mode).archivesOf, name, identity)(identity.current),
    )
    .map((other) =>
      notice(
        "archives",
        `Tenant ${other.name} has a grant to read the archives of ${name}.`,
        `If it no longer needs them, remove ${name} from spec.archivesOf in its FissionTenant.`,
      ),
    );
}
