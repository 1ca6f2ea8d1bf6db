/**
 * Reads the cluster state that an audit checks. Each kind is listed once for all tenants if the user's rights
 * allow it.
 */

import type { Pod, PodTemplateSpec, Secret } from "kubernetes-types/core/v1.js";
import type { ValidatingAdmissionPolicyBinding } from "kubernetes-types/admissionregistration/v1.js";
import type { ObjectMeta } from "kubernetes-types/meta/v1.js";
import type { NetworkPolicy } from "kubernetes-types/networking/v1.js";
import type { ClusterRole, ClusterRoleBinding, Role, RoleBinding } from "kubernetes-types/rbac/v1.js";
import { FUNCTION_POLICY } from "../../api/rbac-rules.ts";
import { WORKLOAD_TYPES } from "../../api/function-pods.ts";
import { IDENTITY_RECORDS, type IdentityRecord } from "../../api/identities.ts";
import { FissionTenants, HttpTriggers, type FissionTenant, type HttpTrigger } from "../../api/kinds.ts";
import { recordsIn, type RecordType } from "../../api/ledger.ts";
import { AUTH_SECRET, COMPONENTS, Label, UPGRADE_GRANTS, type Component } from "../../api/names.ts";
import { MIGRATION_WINDOW_RECORDS, type MigrationWindowRecord } from "../../api/fission-compat.ts";
import { activeTenantAmong, isReservedNamespace, type TenantDefaults } from "../../api/tenants.ts";
import { groupBy, isRecord, parseJson } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import {
  AdmissionPolicies,
  AdmissionPolicyBindings,
  ClusterRoleBindings,
  ClusterRoles,
  ConfigMaps,
  DaemonSets,
  Deployments,
  Namespaces,
  NetworkPolicies,
  Pods,
  RoleBindings,
  Roles,
  Secrets,
} from "../../kube/kinds.ts";
import { selector, type Stored } from "../../kube/objects.ts";
import { configuredNamespaces, variablesIn, isStaticMode } from "../../component/env.ts";
import { findControlPlane, masterSecretName, podNamespaces } from "../client/discovery.ts";
import { LinkInspector } from "../commands/sharing/link-inspector.ts";
import { listIfAllowed, mapLimited, listInNamespaces, type NamespacedList } from "./namespaced-list.ts";
import { SHARED_KINDS, type SharedKind } from "../../propagation/shared-kinds.ts";

export interface AuditedTenant {
  name: string;
  /** The tenant's namespace, followed by its workload namespaces. */
  namespaces: string[];
  /** Absent if the user may not read it, or if static mode serves the namespace without a FissionTenant. */
  object?: FissionTenant;
}

/** The cluster state that an audit checks. A field is `undefined` if the user may not read it. */
export interface ClusterSnapshot {
  controlPlane: string;
  /** The tenants to report on. */
  audited: AuditedTenant[];
  tenants: AuditedTenant[] | undefined;
  /** The pod template of each component that is installed. */
  components: Partial<Record<Component, PodTemplateSpec>> | undefined;
  componentPods: Stored<Pod>[] | undefined;
  namespaces: Map<string, ObjectMeta> | undefined;
  clusterRoles: Stored<ClusterRole>[] | undefined;
  clusterRoleBindings: Stored<ClusterRoleBinding>[] | undefined;
  roles: NamespacedList<Role>;
  roleBindings: NamespacedList<RoleBinding>;
  networkPolicies: NamespacedList<NetworkPolicy>;
  /**
   * Function and builder pods. They are read only for a probe, or to check a NetworkPolicy that Cladding did
   * not create.
   */
  pods: NamespacedList<Pod>;
  routes: NamespacedList<HttpTrigger>;
  /** The Secret that holds a tenant's keys, in each namespace. */
  keys: NamespacedList<Secret>;
  masterName: string;
  master: Secret | undefined;
  migrationWindows: Map<string, MigrationWindowRecord> | undefined;
  identities: Map<string, IdentityRecord> | undefined;
  /** The grants that an upgrade gave each tenant. The components read them in static mode. */
  upgradeGrants: Map<string, TenantDefaults> | undefined;
  /** The bindings whose policy exists. */
  admissionBindings: Stored<ValidatingAdmissionPolicyBinding>[] | undefined;
  /** Returns the links of a tenant, as far as the user may see them. */
  inspectorFor(tenant: string, kind: SharedKind): LinkInspector | undefined;
}

export async function takeSnapshot(
  kube: KubeClient,
  { tenantName, withPods }: { tenantName: string | undefined; withPods: boolean },
): Promise<ClusterSnapshot> {
  const controlPlane = await findControlPlane(kube, tenantName);
  const [components, objects] = await Promise.all([
    readComponents(kube, controlPlane),
    listIfAllowed(kube, FissionTenants),
  ]);
  const tenants = objects && tenantsAmong(objects, variablesIn(components?.router), controlPlane);
  const audited = await selectTenants(kube, tenants, tenantName);

  const namespaces = [controlPlane, ...audited.flatMap((tenant) => tenant.namespaces)];
  const auditedScope = { namespaces, clusterWide: !tenantName };
  const clusterScope = { namespaces, clusterWide: true };
  const networkPolicies = listInNamespaces(kube, NetworkPolicies, auditedScope);
  const readPods = async (policies: NamespacedList<NetworkPolicy>): Promise<NamespacedList<Pod>> => {
    const isForeign = ({ metadata }: Stored) => metadata.name !== FUNCTION_POLICY;
    if (!withPods && !namespaces.slice(1).some((each) => policies(each)?.some(isForeign))) return () => [];
    const labelSelector = `${Label.executorType} in (${WORKLOAD_TYPES.join(",")})`;
    return listInNamespaces(kube, Pods, clusterScope, { labelSelector });
  };
  const read = await awaitProperties({
    networkPolicies,
    pods: networkPolicies.then(readPods),
    componentPods: listIfAllowed(kube, Pods, { namespace: controlPlane, labelSelector: Label.component }),
    namespaces: listIfAllowed(kube, Namespaces, { metadataOnly: true }).then(
      (all) => all && new Map(all.map(({ metadata }) => [metadata.name, metadata])),
    ),
    clusterRoles: listIfAllowed(kube, ClusterRoles),
    clusterRoleBindings: listIfAllowed(kube, ClusterRoleBindings),
    roles: listInNamespaces(kube, Roles, clusterScope),
    roleBindings: listInNamespaces(kube, RoleBindings, clusterScope),
    routes: listInNamespaces(kube, HttpTriggers, auditedScope),
    keys: listInNamespaces(kube, Secrets, auditedScope, { fieldSelector: `metadata.name=${AUTH_SECRET}` }),
    master: readMaster(kube, controlPlane),
    migrationWindows: readRecords(kube, controlPlane, MIGRATION_WINDOW_RECORDS),
    identities: readRecords(kube, controlPlane, IDENTITY_RECORDS),
    upgradeGrants: readUpgradeGrants(kube, controlPlane),
    admissionBindings: readAdmission(kube),
    inspectorFor: readLinkInspectors(kube, audited, tenantName),
  });
  return { controlPlane, audited, tenants, components, ...read, ...read.master };
}

async function awaitProperties<T extends object>(promises: T) {
  const entries = Object.entries(promises as Record<string, Promise<unknown>>).map(
    async ([key, promise]) => [key, await promise] as const,
  );
  return Object.fromEntries(await Promise.all(entries)) as { [K in keyof T]: Awaited<T[K]> };
}

async function readComponents(kube: KubeClient, namespace: string): Promise<ClusterSnapshot["components"]> {
  const [deployments, daemonSets] = await Promise.all([
    listIfAllowed(kube, Deployments, { namespace }),
    listIfAllowed(kube, DaemonSets, { namespace }),
  ]);
  if (!deployments) return undefined;
  const found = [...deployments, ...(daemonSets ?? [])].flatMap(({ metadata: { name }, spec }) =>
    spec && COMPONENTS.some((component) => component === name) ? [[name, spec.template] as const] : [],
  );
  if (found.some(([name]) => name === "router")) return Object.fromEntries(found);
  if (!daemonSets) return undefined;
  throw new UserError(
    `Namespace ${namespace} has no router. Set FISSION_NAMESPACE to the namespace where Cladding is installed.`,
  );
}

function tenantsAmong(
  objects: Stored<FissionTenant>[],
  router: NodeJS.ProcessEnv,
  controlPlane: string,
): AuditedTenant[] {
  const claims = groupBy(objects, ({ spec }) => spec.namespace);
  const listed =
    Object.keys(router).length > 0 && isStaticMode(router) ? configuredNamespaces(router).namespaces : [];
  return [...new Set([...claims.keys(), ...listed])]
    .filter((name) => !isReservedNamespace(name, controlPlane))
    .sort()
    .map((name) => {
      const object = activeTenantAmong(claims.get(name) ?? []);
      return { name, object, namespaces: [name, ...(object?.status?.workloadNamespaces ?? [])] };
    });
}

async function selectTenants(
  kube: KubeClient,
  tenants: AuditedTenant[] | undefined,
  tenantName: string | undefined,
): Promise<AuditedTenant[]> {
  if (!tenantName) {
    if (tenants) return tenants;
    throw new UserError("You may not list FissionTenants. Use -n to audit your own tenant.");
  }
  if (!tenants)
    return [{ name: tenantName, namespaces: await podNamespaces({ kube, namespace: tenantName }) }];
  const audited = tenants.filter(({ name }) => name === tenantName);
  if (audited.length > 0) return audited;
  throw new UserError(`Namespace ${tenantName} is not a tenant. See "clad tenant list".`);
}

async function readMaster(kube: KubeClient, namespace: string) {
  const masterName = await masterSecretName(kube, namespace);
  const master = await kube
    .get(Secrets, { namespace, name: masterName })
    .then((secret): Secret => secret ?? {}, ignoreStatus(403));
  return { masterName, master };
}

async function readRecords<R>(
  kube: KubeClient,
  namespace: string,
  recordType: RecordType<R>,
): Promise<Map<string, R> | undefined> {
  const labelSelector = selector({ [Label.ledger]: recordType.name });
  const entries = await listIfAllowed(kube, ConfigMaps, { namespace, labelSelector });
  return entries && recordsIn(entries, recordType);
}

async function readUpgradeGrants(
  kube: KubeClient,
  namespace: string,
): Promise<ClusterSnapshot["upgradeGrants"]> {
  const found = await listIfAllowed(kube, ConfigMaps, {
    namespace,
    fieldSelector: `metadata.name=${UPGRADE_GRANTS}`,
  });
  const grants = parseJson(found?.[0]?.data?.grants ?? "");
  return found && new Map(Object.entries(isRecord(grants) ? (grants as Record<string, TenantDefaults>) : {}));
}

async function readAdmission(kube: KubeClient): Promise<ClusterSnapshot["admissionBindings"]> {
  const [policies, bindings] = await Promise.all([
    listIfAllowed(kube, AdmissionPolicies, { metadataOnly: true }),
    listIfAllowed(kube, AdmissionPolicyBindings),
  ]);
  const exists = (name: string | undefined) => policies?.some(({ metadata }) => metadata.name === name);
  return policies && bindings?.filter(({ spec }) => exists(spec?.policyName));
}

async function readLinkInspectors(
  kube: KubeClient,
  audited: AuditedTenant[],
  tenantName: string | undefined,
): Promise<ClusterSnapshot["inspectorFor"]> {
  const read = async (kind: SharedKind): Promise<(tenant: string) => LinkInspector | undefined> => {
    const inspector = await LinkInspector.of(kube, kind, tenantName);
    if (inspector || tenantName) return () => inspector;
    const inspectors = new Map(
      await mapLimited(
        audited,
        async ({ name }) => [name, await LinkInspector.of(kube, kind, name)] as const,
      ),
    );
    return (tenant) => inspectors.get(tenant);
  };
  const byKind = new Map(
    await Promise.all(SHARED_KINDS.map(async (kind) => [kind, await read(kind)] as const)),
  );
  return (tenant, kind) => byKind.get(kind)?.(tenant);
}
