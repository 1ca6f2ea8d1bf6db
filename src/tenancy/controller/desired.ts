/**
 * Builds the RoleBindings, ServiceAccounts, NetworkPolicies, Secrets and quotas that a tenant needs. It does
 * no I/O.
 */

import {
  BUDGET_OBJECTS,
  FISSION_KEYS_SECRET,
  GRANTEES,
  isWorkload,
  PROVISIONED_LABELS,
  tenantBinding,
} from "../../api/rbac-rules.ts";
import type { FissionTenant } from "../../api/kinds.ts";
import { accountName, Annotation, AUTH_SECRET, WORKLOADS } from "../../api/names.ts";
import type { TenantDefaults } from "../../api/tenants.ts";
import { isTenantEntry, tenantEntries, tenantKeyringFromMaster } from "../../auth/keyring.ts";
import { MASTER_ENTRY, OLD_MASTER_ENTRY } from "../../auth/derive.ts";
import { hashObject } from "../../base/data.ts";
import { findCondition, ready } from "../../kube/conditions.ts";
import {
  LimitRanges,
  manifest,
  ResourceQuotas,
  Secrets,
  ServiceAccounts,
  type Manifest,
} from "../../kube/kinds.ts";
import { networkPolicyStep } from "./network-policy.ts";
import type { ResolvedPlacement } from "./placement.ts";
import type { ProvisioningSettings, ProvisioningStep, ProvisioningSteps } from "./types.ts";

const MASTER_ENTRIES = [MASTER_ENTRY, OLD_MASTER_ENTRY];

const metadata = (namespace: string, name: string) => ({ name, namespace, labels: PROVISIONED_LABELS });

/**
 * Returns the steps for all of the tenant's namespaces. The first gives the controller the rights for the
 * others.
 */
export function provisioningSteps(
  tenant: FissionTenant,
  placement: ResolvedPlacement,
  settings: ProvisioningSettings,
): ProvisioningSteps {
  const { controlPlane, keys, hasMigrationWindow } = settings;
  const tenantNamespace = tenant.spec.namespace;
  const inEachNamespace = (objectsIn: (namespace: string) => Manifest[]) =>
    [tenantNamespace, ...placement.workloadNamespaces].flatMap(objectsIn);

  // Pods read Packages and Secrets only in the tenant's own namespace, so they get no role in a workload
  // namespace.
  const bindings = inEachNamespace((namespace) =>
    GRANTEES.filter((grantee) => namespace === tenantNamespace || !isWorkload(grantee)).map((grantee) =>
      tenantBinding(grantee, namespace, controlPlane, placement.workloadNamespaces),
    ),
  );
  // Fission's Helm release has objects with these names, and after a rollback Helm must still find its own
  // label.
  const sharedWithFission = (namespace: string, name: string) =>
    hasMigrationWindow ? { name, namespace } : metadata(namespace, name);
  // The CLI reads these annotations, because a tenant's member can read few other objects of Cladding's.
  const annotations = {
    [Annotation.controlPlane]: controlPlane,
    [Annotation.workloadNamespaces]: placement.workloadNamespaces.join(","),
  };
  const accounts = inEachNamespace((namespace) =>
    WORKLOADS.map((workload) =>
      manifest(ServiceAccounts, {
        metadata: { ...sharedWithFission(namespace, accountName(workload)), annotations },
      }),
    ),
  );
  const data = keys && tenantEntries(tenantKeyringFromMaster(keys, tenantNamespace));
  const secrets = inEachNamespace((namespace) =>
    data ? [manifest(Secrets, { metadata: sharedWithFission(namespace, AUTH_SECRET), data })] : [],
  );
  const fissionKeySecrets = inEachNamespace((namespace) => [
    manifest(Secrets, { metadata: { name: FISSION_KEYS_SECRET, namespace } }),
  ]);

  return [
    {
      condition: "RBACProvisioned",
      done: ready("RolesApplied", "Cladding's RoleBindings exist in the tenant's namespaces."),
      objects: bindings,
      unwanted: [],
    },
    {
      condition: "ServiceAccountsReady",
      done: ready("ServiceAccountsReady", "The ServiceAccounts for function and builder pods exist."),
      objects: accounts,
      unwanted: [],
    },
    networkPolicyStep(tenant, placement, settings),
    {
      condition: "AuthKeyProvisioned",
      done: keys && ready("KeysDerived", `Secret ${AUTH_SECRET} holds this tenant's own keys.`),
      objects: secrets,
      unwanted: hasMigrationWindow ? [] : fissionKeySecrets,
      isBanned: (entry) =>
        isTenantEntry(entry) ? !data?.[entry] : !hasMigrationWindow && MASTER_ENTRIES.includes(entry),
    },
    quotaStep(tenant, placement, settings.defaults),
  ];
}

function quotaStep(
  tenant: FissionTenant,
  placement: ResolvedPlacement,
  defaults: TenantDefaults,
): ProvisioningStep {
  const {
    namespace: tenantNamespace,
    resourceQuota = defaults.resourceQuota,
    limitRange = defaults.limitRange,
  } = tenant.spec;
  // The digest makes the object count as changed when an entry is removed from the spec.
  const metadataWithDigest = (namespace: string, spec: object = {}) => ({
    ...metadata(namespace, BUDGET_OBJECTS),
    annotations: { [Annotation.specDigest]: hashObject(spec) },
  });
  const hasQuota = Object.keys(resourceQuota?.hard ?? {}).length > 0;
  const limits = limitRange?.limits ?? [];
  const objects: Manifest[] = [];
  const unwanted: Manifest[] = [];
  for (const namespace of [tenantNamespace, ...placement.workloadNamespaces]) {
    const hasPods = [placement.functionNamespace, placement.builderNamespace].includes(namespace);
    const quota = { metadata: metadataWithDigest(namespace, resourceQuota), spec: resourceQuota };
    const range = { metadata: metadataWithDigest(namespace, limitRange), spec: { limits } };
    (hasPods && hasQuota ? objects : unwanted).push(manifest(ResourceQuotas, quota));
    (hasPods && limits.length > 0 ? objects : unwanted).push(manifest(LimitRanges, range));
  }
  const message = `The tenant's pods are limited by the ResourceQuota or LimitRange named ${BUDGET_OBJECTS}.`;
  return {
    condition: "QuotaApplied",
    done: objects.length > 0 ? ready("QuotaApplied", message) : undefined,
    objects,
    // Most tenants never had a quota, so the reads are skipped unless the condition exists.
    unwanted: findCondition(tenant, "QuotaApplied") ? unwanted : [],
  };
}
