/** The NetworkPolicy of a tenant's function and builder pods. */
import type { NetworkPolicySpec } from "kubernetes-types/networking/v1.js";
import { FUNCTION_POLICY, PROVISIONED_LABELS } from "../../api/access.ts";
import { WORKLOAD_TYPES } from "../../api/function-pods.ts";
import type { FissionTenant } from "../../api/kinds.ts";
import { Label, Port, type Component } from "../../api/names.ts";
import { ready } from "../../kube/conditions.ts";
import { manifest, NetworkPolicies } from "../../kube/kinds.ts";
import type { Provisions, Step } from "./desired.ts";
import type { Site } from "./placement.ts";

export interface EgressSettings {
  blockedRanges: string[];
  /** TCP ports that are open at every address. */
  openPorts: number[];
}

export function networkPolicyStep(
  tenant: FissionTenant,
  site: Site,
  { controlPlane, networkPolicy }: Provisions,
): Step {
  const policies = [tenant.spec.namespace, ...site.away].map((namespace) =>
    manifest(NetworkPolicies, {
      metadata: { name: FUNCTION_POLICY, namespace, labels: PROVISIONED_LABELS },
      spec: functionIngress(controlPlane),
    }),
  );
  return {
    condition: "NetworkPolicyApplied",
    done: networkPolicy
      ? ready("PolicyApplied", "Only Cladding's components may connect to function pods.")
      : ready("PolicyDisabled", "networkPolicy.enabled is off, so any pod may connect to function pods."),
    objects: networkPolicy ? policies : [],
    unwanted: networkPolicy ? [] : policies,
  };
}

function functionIngress(controlPlane: string): NetworkPolicySpec {
  // Both selectors in one peer: a pod's labels alone are anyone's to copy.
  const allow = (component: Component, ...ports: number[]) => ({
    from: [
      {
        namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": controlPlane } },
        podSelector: { matchLabels: { [Label.component]: component } },
      },
    ],
    ports: ports.length > 0 ? ports.map((port) => ({ port, protocol: "TCP" })) : [{ protocol: "TCP" }],
  });
  return {
    podSelector: { matchExpressions: [{ key: Label.executorType, operator: "In", values: WORKLOAD_TYPES }] },
    policyTypes: ["Ingress"],
    ingress: [
      // Any port, since a container function chooses its own.
      allow("router"),
      allow("executor", Port.fetcher),
      allow("buildermgr", Port.fetcher, Port.builder),
      // To ask which keys they hold.
      allow("tenantcontroller", Port.fetcher, Port.builder),
    ],
  };
}
