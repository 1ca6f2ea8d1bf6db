/**
 * Finds the connections that NetworkPolicies leave open to tenants. Policies are additive, so every policy
 * that selects Cladding's pods is checked. It does no I/O.
 */

import type { PodTemplateSpec } from "kubernetes-types/core/v1.js";
import type { LabelSelector } from "kubernetes-types/meta/v1.js";
import type { NetworkPolicy, NetworkPolicyPeer } from "kubernetes-types/networking/v1.js";
import { FUNCTION_POLICY } from "../../api/rbac-rules.ts";
import { WORKLOAD_TYPES } from "../../api/function-pods.ts";
import { COMPONENTS, Label, Port, type Component } from "../../api/names.ts";
import { PORT_MAP_CONDITION } from "../../kube/address-resolver.ts";
import { keyOf, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import type { EgressSettings } from "../../tenancy/controller/network-policy.ts";
import { variablesIn } from "../../component/env.ts";
import {
  breach,
  chartFix,
  kubectlCommand,
  notice,
  abbreviateList,
  unchecked,
  type Finding,
} from "./findings.ts";
import { meets, requirementsOf, selects } from "../../kube/selectors.ts";
import { blockOverlaps, coversPort, appliesTo } from "./policy-rules.ts";
import type { AuditedTenant, ClusterSnapshot } from "./snapshot.ts";

type Policy = Stored<NetworkPolicy>;

/**
 * Labels of function and builder pods whose values differ from pod to pod, and so are unknown until a pod
 * runs.
 */
const VARYING_LABELS: string[] = [
  Label.environmentName,
  Label.environmentNamespace,
  Label.environmentUid,
  Label.functionName,
  Label.functionNamespace,
  Label.functionUid,
  Label.functionGeneration,
  Label.managed,
  Label.served,
  Label.shared,
  Label.owner,
];

const NAME_LABEL = "kubernetes.io/metadata.name";

const [DNS_PORT, METADATA_PORT] = [53, 80];

export const ENABLE_POLICIES = chartFix("networkPolicy.enabled=true");

/**
 * Returns the ports of a component that must be closed to tenants' pods. The tenant controller has none,
 * because the API server's proxy must reach it.
 */
export function closedPortsOf(component: Component): number[] {
  if (component === "tenantcontroller") return [];
  return component === "executor" ? [Port.executor, Port.health] : [Port.health];
}

export function controlPlaneNetworkFindings(snapshot: ClusterSnapshot): Finding[] {
  const { controlPlane, components, namespaces } = snapshot;
  const policies = snapshot.networkPolicies(controlPlane);
  if (!policies || !components) {
    const message = `You may not list NetworkPolicies and Deployments in ${controlPlane}, so the components' ports were not checked.`;
    return [unchecked("component-network", message)];
  }
  const isEmbedded = snapshot.componentPods?.some(({ status }) =>
    status?.conditions?.some(({ type }) => type === PORT_MAP_CONDITION),
  );
  if (isEmbedded) {
    const message =
      "This is the embedded cluster. Its pods are local processes of one user, and it does not enforce NetworkPolicies.";
    return [notice("component-network", message)];
  }
  const namespacesUnchecked = unchecked(
    "component-network",
    "You may not list Namespaces, so the policies' namespace selectors were not checked.",
  );
  const findings = COMPONENTS.flatMap((component) => {
    const template = components[component];
    return template ? componentNetworkFindings(component, template, policies, snapshot) : [];
  });
  return namespaces ? findings : [...findings, namespacesUnchecked];
}

function componentNetworkFindings(
  component: Component,
  { metadata, spec }: PodTemplateSpec,
  policies: Policy[],
  snapshot: ClusterSnapshot,
): Finding[] {
  const name = `cladding-${component}`;
  const selecting = policies.filter(
    (policy) => appliesTo(policy, "Ingress") && selects(policy.spec?.podSelector, metadata?.labels ?? {}),
  );
  if (!selecting.some((policy) => policy.metadata.name === name)) {
    const message = `NetworkPolicy ${snapshot.controlPlane}/${name} is missing, or does not select the ${component} pods.`;
    return [breach("component-network", message, ENABLE_POLICIES)];
  }
  const declared = spec?.containers.flatMap(({ ports = [] }) => ports) ?? [];
  return selecting.flatMap((policy) =>
    closedPortsOf(component).flatMap((port) => {
      const portName = declared.find(({ containerPort }) => containerPort === port)?.name;
      const rules = policy.spec?.ingress?.filter(({ ports }) => coversPort(ports, port, portName)) ?? [];
      const open = tenantsAdmitted(rules, snapshot, {
        includePeer: port === Port.health ? mayBeFunction : undefined,
      });
      if (!open) return [];
      const fix =
        policy.metadata.name === name
          ? "Make sure that networkPolicy.metricsFrom matches no tenant's pods, and upgrade the chart to restore the policy."
          : narrowFix(policy);
      return breach(
        "component-network",
        `${nameOf(policy)} opens port ${port} of ${component} to ${open}.`,
        fix,
      );
    }),
  );
}

/**
 * Returns whether a peer could match function or builder pods. Other pods in a tenant's namespace are
 * accepted on the metrics port: Prometheus may run there, and it still needs the metrics token.
 */
function mayBeFunction({ podSelector }: NetworkPolicyPeer): boolean {
  return couldSelectWorkloads(podSelector);
}

export function tenantNetworkFindings(
  tenant: AuditedTenant,
  egress: EgressSettings,
  snapshot: ClusterSnapshot,
): Finding[] {
  const blocked = egress.blockedRanges;
  return tenant.namespaces.flatMap((namespace) => {
    const policies = snapshot.networkPolicies(namespace);
    if (!policies) return unchecked("function-network", `You may not list NetworkPolicies in ${namespace}.`);
    const functionPolicy = policies.find(
      ({ metadata, spec }) =>
        metadata.name === FUNCTION_POLICY &&
        WORKLOAD_TYPES.every((type) => selects(spec?.podSelector, { [Label.executorType]: type })),
    );
    if (!functionPolicy || !appliesTo(functionPolicy, "Ingress")) {
      const message = `NetworkPolicy ${namespace}/${FUNCTION_POLICY} is missing, or does not select all function and builder pods. Any pod can call them.`;
      return breach("function-network", message, repairFix(tenant, snapshot));
    }

    const selecting = policies.filter((policy) => maySelectFunctions(policy, snapshot));
    const findings = selecting.flatMap((policy) => [
      ...ingressFindings(policy, tenant, snapshot),
      ...egressFindings(policy, egress, tenant, snapshot),
    ]);
    if (blocked.length > 0 && !appliesTo(functionPolicy, "Egress")) {
      const message = `${nameOf(functionPolicy)} has no egress rules, so function and builder pods can reach ${abbreviateList(blocked)}.`;
      findings.push(breach("metadata-service", message, repairFix(tenant, snapshot)));
    }
    if (policies.length > 1 && !(snapshot.pods(namespace) && snapshot.namespaces)) {
      const message = `You may not list Namespaces and pods, so the selectors of the policies in ${namespace} were not checked.`;
      findings.push(unchecked("function-network", message));
    }
    return findings;
  });
}

function ingressFindings(policy: Policy, tenant: AuditedTenant, snapshot: ClusterSnapshot): Finding[] {
  const rules = appliesTo(policy, "Ingress") ? (policy.spec?.ingress ?? []) : [];
  const open = tenantsAdmitted(rules, snapshot, { own: tenant });
  const isFunctionPolicy = policy.metadata.name === FUNCTION_POLICY;
  if (open) {
    const fix = isFunctionPolicy ? repairFix(tenant, snapshot) : narrowFix(policy);
    return [breach("function-network", `${nameOf(policy)} opens function pods to ${open}.`, fix)];
  }
  if (isFunctionPolicy || rules.length === 0) return [];
  const message = `${nameOf(policy)} opens function pods to sources other than Cladding's components. It currently admits no other tenant.`;
  return [notice("function-network", message)];
}

function egressFindings(
  policy: Policy,
  { blockedRanges, openPorts }: EgressSettings,
  tenant: AuditedTenant,
  snapshot: ClusterSnapshot,
): Finding[] {
  const isFunctionPolicy = policy.metadata.name === FUNCTION_POLICY;
  const isAllowedPort = ({ port, endPort = port }: { port?: number | string; endPort?: number | string }) =>
    port === endPort && [DNS_PORT, ...openPorts].some((each) => each === port);
  const rules = (appliesTo(policy, "Egress") ? (policy.spec?.egress ?? []) : []).filter(
    ({ ports }) => coversPort(ports, METADATA_PORT) || !ports?.every(isAllowedPort),
  );
  const open = blockedRanges.filter((range) =>
    rules.some(({ to }) => !to?.length || to.some(({ ipBlock }) => ipBlock && blockOverlaps(ipBlock, range))),
  );
  if (open.length === 0) return [];
  const fix = isFunctionPolicy ? repairFix(tenant, snapshot) : narrowFix(policy);
  return [
    breach("metadata-service", `${nameOf(policy)} lets function pods reach ${abbreviateList(open)}.`, fix),
  ];
}

/**
 * Returns whether the policy selects a running function or builder pod, or could select one that starts
 * later.
 */
function maySelectFunctions(policy: Policy, { pods }: ClusterSnapshot): boolean {
  const selector = policy.spec?.podSelector;
  return (
    couldSelectWorkloads(selector) ||
    (pods(namespaceOf(policy)) ?? []).some(({ metadata }) => selects(selector, metadata.labels ?? {}))
  );
}

function couldSelectWorkloads(selector: LabelSelector | undefined): boolean {
  const fixed = requirementsOf(selector).filter(({ key }) => !VARYING_LABELS.includes(key));
  return WORKLOAD_TYPES.some((type) => fixed.every((each) => meets(each, { [Label.executorType]: type })));
}

/**
 * Describes the tenants other than `own` that these ingress rules admit. Returns `undefined` if there are
 * none.
 */
function tenantsAdmitted(
  rules: { from?: NetworkPolicyPeer[] }[],
  snapshot: ClusterSnapshot,
  {
    own,
    includePeer = () => true,
  }: { own?: AuditedTenant; includePeer?: (peer: NetworkPolicyPeer) => boolean },
): string | undefined {
  const peers = rules.flatMap(({ from = [] }) => from).filter(includePeer);
  const isAnywhere = ({ namespaceSelector, ipBlock }: NetworkPolicyPeer) =>
    namespaceSelector
      ? requirementsOf(namespaceSelector).length === 0
      : ipBlock?.cidr.endsWith("/0") && !ipBlock.except?.length;
  if (rules.some(({ from }) => !from?.length) || peers.some(isAnywhere)) return "every tenant";

  // Most peers select only the control plane's namespace. Dropping those saves testing them against every
  // tenant.
  const otherPeers = peers.filter(
    ({ namespaceSelector }) => namespaceSelector?.matchLabels?.[NAME_LABEL] !== snapshot.controlPlane,
  );
  if (otherPeers.length === 0) return undefined;
  const names = (snapshot.tenants ?? snapshot.audited)
    .filter(({ name }) => name !== own?.name)
    .filter(({ namespaces }) =>
      namespaces.some((each) => otherPeers.some((peer) => admits(peer, each, snapshot))),
    )
    .map(({ name }) => name);
  return names.length > 0 ? `${names.length > 1 ? "tenants" : "tenant"} ${abbreviateList(names)}` : undefined;
}

/**
 * Returns whether a peer admits pods of this namespace. Its pod selector is ignored, because a tenant can
 * give its pods any label.
 */
function admits(
  { namespaceSelector, ipBlock }: NetworkPolicyPeer,
  namespace: string,
  snapshot: ClusterSnapshot,
): boolean {
  if (ipBlock) {
    const addresses = (snapshot.pods(namespace) ?? []).flatMap(({ status }) => status?.podIPs ?? []);
    return addresses.some(({ ip = "" }) => blockOverlaps(ipBlock, ip));
  }
  const labels = snapshot.namespaces?.get(namespace)?.labels;
  return Boolean(namespaceSelector && labels && selects(namespaceSelector, labels));
}

function repairFix({ name }: AuditedTenant, { components }: ClusterSnapshot): string {
  const isOff = components && variablesIn(components.tenantcontroller).CLADDING_NETWORK_POLICY !== "true";
  return isOff
    ? ENABLE_POLICIES
    : `Make the tenant controller restore the policy: clad tenant enable -n ${name}`;
}

function narrowFix(policy: Policy): string {
  return `Restrict the policy, or delete it: ${kubectlCommand("delete", "NetworkPolicy", refOf(policy))}`;
}

function nameOf(policy: Policy): string {
  return `NetworkPolicy ${keyOf(refOf(policy))}`;
}
