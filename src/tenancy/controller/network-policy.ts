/** Builds the NetworkPolicy for a tenant's function and builder pods. */

import type {
  NetworkPolicyEgressRule,
  NetworkPolicyIngressRule,
  NetworkPolicySpec,
} from "kubernetes-types/networking/v1.js";
import { FUNCTION_POLICY, PROVISIONED_LABELS } from "../../api/rbac-rules.ts";
import { WORKLOAD_TYPES } from "../../api/function-pods.ts";
import type { FissionTenant } from "../../api/kinds.ts";
import { Label, Port, type Component } from "../../api/names.ts";
import { allowedOf } from "../../api/tenants.ts";
import { ready } from "../../kube/conditions.ts";
import { manifest, NetworkPolicies } from "../../kube/kinds.ts";
import type { ResolvedPlacement } from "./placement.ts";
import type { EgressSettings, ProvisioningSettings, ProvisioningStep } from "./types.ts";

export type { EgressSettings };

const DNS_PORTS = ["UDP", "TCP"].map((protocol) => ({ port: 53, protocol }));

export function networkPolicyStep(
  tenant: FissionTenant,
  placement: ResolvedPlacement,
  settings: ProvisioningSettings,
): ProvisioningStep {
  const { controlPlane, networkPolicy, egress, defaults } = settings;
  const isBlocked = egress?.blockedRanges.length && !allowedOf(tenant.spec, defaults).metadataService;
  const spec: NetworkPolicySpec = {
    podSelector: { matchExpressions: [{ key: Label.executorType, operator: "In", values: WORKLOAD_TYPES }] },
    policyTypes: isBlocked ? ["Ingress", "Egress"] : ["Ingress"],
    ingress: ingressRules(controlPlane),
    ...(isBlocked && { egress: egressRules(egress) }),
  };
  const policies = [tenant.spec.namespace, ...placement.workloadNamespaces].map((namespace) =>
    manifest(NetworkPolicies, {
      metadata: { name: FUNCTION_POLICY, namespace, labels: PROVISIONED_LABELS },
      spec,
    }),
  );
  const egressNote = isBlocked
    ? "Function pods cannot connect to the blocked ranges."
    : "Function pods may connect to any address.";
  return {
    condition: "NetworkPolicyApplied",
    done: networkPolicy
      ? ready("PolicyApplied", `Only Cladding's components may connect to function pods. ${egressNote}`)
      : ready("PolicyDisabled", "networkPolicy.enabled is off, so any pod may connect to function pods."),
    objects: networkPolicy ? policies : [],
    unwanted: networkPolicy ? [] : policies,
  };
}

function egressRules({ blockedRanges, openPorts }: EgressSettings): NetworkPolicyEgressRule[] {
  const allExceptBlocked = (cidr: string, isV6: boolean) => ({
    ipBlock: { cidr, except: blockedRanges.filter((range) => range.includes(":") === isV6) },
  });
  return [
    // All pods need a rule of their own, because under Cilium an ipBlock matches no pod.
    { to: [{ namespaceSelector: {} }] },
    { to: [allExceptBlocked("0.0.0.0/0", false), allExceptBlocked("::/0", true)] },
    // NodeLocal DNSCache and the resolvers of some clouds have addresses in the blocked ranges.
    { ports: [...DNS_PORTS, ...openPorts.map((port) => ({ port, protocol: "TCP" }))] },
  ];
}

function ingressRules(controlPlane: string): NetworkPolicyIngressRule[] {
  // Both selectors are in one peer, because anyone can copy a component's labels to a pod in another
  // namespace.
  const allow = (component: Component, ...ports: number[]) => ({
    from: [
      {
        namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": controlPlane } },
        podSelector: { matchLabels: { [Label.component]: component } },
      },
    ],
    ports: ports.length > 0 ? ports.map((port) => ({ port, protocol: "TCP" })) : [{ protocol: "TCP" }],
  });
  return [
    // The router may use any port, because a container function chooses its own.
    allow("router"),
    allow("executor", Port.fetcher),
    allow("buildermgr", Port.fetcher, Port.builder),
    // The tenant controller asks the pods which keys they hold.
    allow("tenantcontroller", Port.fetcher, Port.builder),
  ];
}
