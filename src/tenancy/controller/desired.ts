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
import {
  isTenantEntry,
  tenantEntries,
  tenantKeyringFromMaster,
  type MasterKeyring,
} from "../../auth/keyring.ts";
import { MASTER_ENTRY, OLD_MASTER_ENTRY } from "../../auth/derive.ts";
import { hashObject } from "../../base/data.ts";
import { findCondition, ready, type ConditionState } from "../../kube/conditions.ts";
import {
  LimitRanges,
  manifest,
  ResourceQuotas,
  Secrets,
  ServiceAccounts,
  type Manifest,
} from "../../kube/kinds.ts";
import { networkPolicyStep, type EgressSettings } from "./network-policy.ts";
import type { ResolvedPlacement } from "./placement.ts";

export interface ProvisioningSettings {
  controlPlane: string;
  networkPolicy: boolean;
  /** Where pods may not connect. Without it, they may connect anywhere. */
  egress?: EgressSettings;
  keys: MasterKeyring | undefined;
  defaults: TenantDefaults;
  /** Whether Fission's pods may still serve the tenant, and so need what Fission has given them. */
  hasWindow?: boolean;
}

/** Objects that one condition of the tenant stands for. */
export interface ProvisioningStep {
  condition: string;
  /** Absent where the tenant has no use for the condition. */
  done: ConditionState | undefined;
  objects: Manifest[];
  /** What an earlier setting may have left. */
  unwanted: Manifest[];
  /** Entries that its Secrets must not have, whoever has written them. */
  isBanned?: (entry: string) => boolean;
}

const MASTER_ENTRIES = [MASTER_ENTRY, OLD_MASTER_ENTRY];

const metadata = (namespace: string, name: string) => ({ name, namespace, labels: PROVISIONED_LABELS });

/** The first step gives the controller the rights for the others. */
export function provisioningSteps(
  tenant: FissionTenant,
  placement: ResolvedPlacement,
  settings: ProvisioningSettings,
): [ProvisioningStep, ...ProvisioningStep[]] {
  const { controlPlane, keys, hasWindow } = settings;
  const tenantNamespace = tenant.spec.namespace;
  const inEachNamespace = (objectsIn: (namespace: string) => Manifest[]) =>
    [tenantNamespace, ...placement.away].flatMap(objectsIn);

  // Pods read Packages and Secrets at home wherever they run, and nothing where they run.
  const bindings = inEachNamespace((namespace) =>
    GRANTEES.filter((grantee) => namespace === tenantNamespace || !isWorkload(grantee)).map((grantee) =>
      tenantBinding(grantee, namespace, controlPlane, placement.away),
    ),
  );
  // Fission's release has objects of these names, and after a rollback Helm must still find its own label on them.
  const sharedWithFission = (namespace: string, name: string) =>
    hasWindow ? { name, namespace } : metadata(namespace, name);
  // For the CLI of a tenant's member, who can read little else of ours.
  const annotations = {
    [Annotation.controlPlane]: controlPlane,
    [Annotation.workloadNamespaces]: placement.away.join(","),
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
      done: ready("RolesApplied", "The components have their rights in this namespace."),
      objects: bindings,
      unwanted: [],
    },
    {
      condition: "ServiceAccountsReady",
      done: ready("ServiceAccountsReady", "The accounts for function and builder pods exist."),
      objects: accounts,
      unwanted: [],
    },
    networkPolicyStep(tenant, placement, settings),
    {
      condition: "AuthKeyProvisioned",
      done: keys && ready("KeysDerived", `Secret ${AUTH_SECRET} holds this tenant's own keys.`),
      objects: secrets,
      unwanted: hasWindow ? [] : fissionKeySecrets,
      isBanned: (entry) =>
        isTenantEntry(entry) ? !data?.[entry] : !hasWindow && MASTER_ENTRIES.includes(entry),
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
  const candidates = [tenantNamespace, ...placement.away].flatMap((namespace) => {
    const hasPods = [placement.functionNamespace, placement.builderNamespace].includes(namespace);
    // The digest makes a removed entry a difference too.
    const metadataWithDigest = (spec: object = {}) => ({
      ...metadata(namespace, BUDGET_OBJECTS),
      annotations: { [Annotation.specDigest]: hashObject(spec) },
    });
    return [
      {
        wanted: hasPods && Object.keys(resourceQuota?.hard ?? {}).length > 0,
        object: manifest(ResourceQuotas, {
          metadata: metadataWithDigest(resourceQuota),
          spec: resourceQuota,
        }),
      },
      {
        wanted: hasPods && Boolean(limitRange?.limits?.length),
        object: manifest(LimitRanges, {
          metadata: metadataWithDigest(limitRange),
          spec: { limits: limitRange?.limits ?? [] },
        }),
      },
    ];
  });
  const objectsWhere = (wanted: boolean) =>
    candidates.filter((each) => each.wanted === wanted).map(({ object }) => object);
  const objects = objectsWhere(true);
  return {
    condition: "QuotaApplied",
    done:
      objects.length > 0
        ? ready("QuotaApplied", `Its pods are limited by the objects named ${BUDGET_OBJECTS}.`)
        : undefined,
    objects,
    // Most tenants never had any, and are spared the reads.
    unwanted: findCondition(tenant, "QuotaApplied") ? objectsWhere(false) : [],
  };
}
