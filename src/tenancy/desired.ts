import type { Namespace } from "kubernetes-types/core/v1.js";
import type { NetworkPolicySpec } from "kubernetes-types/networking/v1.js";
import { FUNCTION_POLICY, GRANTEES, PROVISIONED_LABELS, tenantBinding } from "../api/access.ts";
import type { FissionTenant } from "../api/kinds.ts";
import { accountName, AUTH_SECRET, Label, Port, WORKLOADS, type Component } from "../api/names.ts";
import type { MasterKeyring } from "../auth/keyring.ts";
import { encodeKey, TENANT_KEY_ENTRIES, type TenantService } from "../auth/keys.ts";
import { ready, stalled, type Verdict } from "../kube/conditions.ts";
import { manifest, NetworkPolicies, Secrets, ServiceAccounts, type Manifest } from "../kube/kinds.ts";
import { isDeleting, type Stored } from "../kube/objects.ts";
import { isReservedNamespace } from "./tenant-set.ts";

export interface TenantPolicy {
  controlPlane: string;
  requireNamespaceLabel: boolean;
  networkPolicy: boolean;
  keys: MasterKeyring | undefined;
}

/** Objects that one condition of the tenant stands for. */
export interface Step {
  condition: string;
  done: Verdict;
  objects: Manifest[];
  /** What an earlier setting may have left. */
  unwanted?: Manifest[];
}

/** Why the tenant cannot be provisioned, if something stands in the way. */
export function obstacle(
  tenant: Stored<FissionTenant>,
  { namespace, governor }: { namespace: Namespace | undefined; governor: string },
  policy: TenantPolicy,
): Verdict | undefined {
  const name = tenant.spec.namespace;
  if (isReservedNamespace(name, policy.controlPlane)) {
    return stalled(
      "ReservedNamespace",
      `${name} belongs to Kubernetes or to Cladding. Use another namespace.`,
    );
  }
  if (governor !== tenant.metadata.name) {
    return stalled(
      "DuplicateTenant",
      `FissionTenant ${governor} already stands for ${name}. Delete this one.`,
    );
  }
  if (!namespace) {
    return stalled(
      "NamespaceNotFound",
      `Namespace ${name} does not exist. Run "clad tenant enable -n ${name}".`,
    );
  }
  if (isDeleting(namespace)) {
    return stalled(
      "NamespaceTerminating",
      `Namespace ${name} is being deleted. Create it again once it is gone.`,
    );
  }
  if (policy.requireNamespaceLabel && namespace.metadata?.labels?.[Label.enabled] !== "true") {
    const fix = `kubectl label namespace ${name} ${Label.enabled}=true`;
    return stalled(
      "NamespaceNotLabelled",
      `An administrator must allow ${name} to be a tenant: run "${fix}".`,
    );
  }
  return undefined;
}

/** The conditions of a tenant that has all it needs. In `static` mode, `listed` decides whether it is served. */
export function servingVerdicts(
  namespace: string,
  listed: string[] | undefined,
): Record<string, Verdict | undefined> {
  const Ready = ready("Onboarded", "The namespace is served.");
  if (!listed) return { Ready, Listed: undefined };
  if (listed.includes(namespace))
    return { Ready, Listed: ready("Listed", "The chart's values name this namespace.") };
  const fix = "Add it to the chart's additionalFissionNamespaces, or set tenancy.mode=dynamic.";
  const unlisted = stalled("NotListed", `In static mode, only listed namespaces are served. ${fix}`);
  return { Ready: unlisted, Listed: unlisted };
}

/** In order: the first step gives the controller the rights for the others. */
export function provisioningSteps(
  namespace: string,
  { controlPlane, keys, networkPolicy }: TenantPolicy,
): Step[] {
  const metadata = (name: string) => ({ name, namespace, labels: PROVISIONED_LABELS });
  const policy = manifest(NetworkPolicies, {
    metadata: metadata(FUNCTION_POLICY),
    spec: functionIngress(controlPlane),
  });
  const steps: Step[] = [
    {
      condition: "RBACProvisioned",
      done: ready("RolesApplied", "The components have their rights in this namespace."),
      objects: GRANTEES.map((grantee) => tenantBinding(grantee, namespace, controlPlane)),
    },
    {
      condition: "ServiceAccountsReady",
      done: ready("ServiceAccountsReady", "The accounts for function and builder pods exist."),
      objects: WORKLOADS.map((workload) =>
        manifest(ServiceAccounts, { metadata: metadata(accountName(workload)) }),
      ),
    },
    {
      condition: "NetworkPolicyApplied",
      done: networkPolicy
        ? ready("PolicyApplied", "Only Cladding's components may connect to function pods.")
        : ready("PolicyDisabled", "networkPolicy.enabled is off, so any pod may connect to function pods."),
      objects: networkPolicy ? [policy] : [],
      unwanted: networkPolicy ? [] : [policy],
    },
  ];
  if (!keys) return steps;

  const entries = (Object.keys(TENANT_KEY_ENTRIES) as TenantService[]).map((service): [string, string] => {
    const [key] = keys(service, namespace);
    return [TENANT_KEY_ENTRIES[service], encodeKey(key).toString("base64")];
  });
  return [
    ...steps,
    {
      condition: "AuthKeyProvisioned",
      done: ready("KeysDerived", `Secret ${AUTH_SECRET} holds this tenant's own keys.`),
      objects: [manifest(Secrets, { metadata: metadata(AUTH_SECRET), data: Object.fromEntries(entries) })],
    },
  ];
}

function functionIngress(controlPlane: string): NetworkPolicySpec {
  // Both selectors in one peer: a pod's labels alone are anyone's to copy.
  const allow = (component: Component, port: number) => ({
    from: [
      {
        namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": controlPlane } },
        podSelector: { matchLabels: { [Label.component]: component } },
      },
    ],
    ports: [{ port }],
  });
  return {
    podSelector: { matchLabels: { [Label.executorType]: "poolmgr" } },
    policyTypes: ["Ingress"],
    ingress: [allow("router", Port.runtime), allow("executor", Port.fetcher)],
  };
}
