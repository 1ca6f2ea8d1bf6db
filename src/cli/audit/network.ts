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
import { breach, chartFix, kubectl, notice, someOf, unchecked, type Finding } from "./findings.ts";
import { blockHas, coversPort, governs, meets, requirementsOf, selects } from "./policy-rules.ts";
import type { AuditedTenant, Snapshot } from "./snapshot.ts";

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

export function controlPlaneNetwork(snapshot: Snapshot): Finding[] {
  const { controlPlane, components, namespaces } = snapshot;
  const policies = snapshot.networkPolicies(controlPlane);
  if (!policies || !components) {
    const message = `You may not list NetworkPolicies and Deployments in ${controlPlane}, so its ports may be open.`;
    return [unchecked("component-network", message)];
  }
  const sharesLoopback = snapshot.componentPods?.some(({ status }) =>
    status?.conditions?.some(({ type }) => type === PORT_MAP_CONDITION),
  );
  if (sharesLoopback) {
    const message =
      "This is the embedded cluster. Its pods are processes of one user, and it enforces no NetworkPolicy.";
    return [notice("component-network", message)];
  }
  const blind = unchecked(
    "component-network",
    "You may not list Namespaces, whose labels the policies select.",
  );
  const findings = COMPONENTS.flatMap((component) => {
    const template = components[component];
    return template ? componentNetwork(component, template, policies, snapshot) : [];
  });
  return namespaces ? findings : [...findings, blind];
}

function componentNetwork(
  component: Component,
  { metadata, spec }: PodTemplateSpec,
  policies: Policy[],
  snapshot: Snapshot,
): Finding[] {
  const name = `cladding-${component}`;
  const selecting = policies.filter(
    (policy) => governs(policy, "Ingress") && selects(policy.spec?.podSelector, metadata?.labels ?? {}),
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
        isOfConcern: port === Port.health ? mayBeFunction : undefined,
      });
      if (!open) return [];
      const fix =
        policy.metadata.name === name
          ? "Upgrade the chart to put the policy back, with no tenant's pods in networkPolicy.metricsFrom."
          : narrow(policy);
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

export function tenantNetwork(tenant: AuditedTenant, egress: EgressSettings, snapshot: Snapshot): Finding[] {
  const blocked = egress.blockedRanges;
  return tenant.namespaces.flatMap((namespace) => {
    const policies = snapshot.networkPolicies(namespace);
    if (!policies) return unchecked("function-network", `You may not list NetworkPolicies in ${namespace}.`);
    const ours = policies.find(
      ({ metadata, spec }) =>
        metadata.name === FUNCTION_POLICY &&
        WORKLOAD_TYPES.every((type) => selects(spec?.podSelector, { [Label.executorType]: type })),
    );
    if (!ours || !governs(ours, "Ingress")) {
      const message = `NetworkPolicy ${namespace}/${FUNCTION_POLICY} is missing, or does not select all function and builder pods. Any pod can call them.`;
      return breach("function-network", message, repair(tenant, snapshot));
    }

    const selecting = policies.filter((policy) => maySelectFunctions(policy, snapshot));
    const findings = selecting.flatMap((policy) => [
      ...ingressFindings(policy, tenant, snapshot),
      ...egressFindings(policy, egress, tenant, snapshot),
    ]);
    if (blocked.length > 0 && !governs(ours, "Egress")) {
      const message = `${nameOf(ours)} has no egress rules, so function and builder pods can reach ${someOf(blocked)}.`;
      findings.push(breach("metadata-service", message, repair(tenant, snapshot)));
    }
    if (policies.length > 1 && !(snapshot.pods(namespace) && snapshot.namespaces)) {
      const message = `You may not list Namespaces and pods, whose labels the policies in ${namespace} select.`;
      findings.push(unchecked("function-network", message));
    }
    return findings;
  });
}

function ingressFindings(policy: Policy, tenant: AuditedTenant, snapshot: Snapshot): Finding[] {
  const rules = governs(policy, "Ingress") ? (policy.spec?.ingress ?? []) : [];
  const open = tenantsAdmitted(rules, snapshot, { own: tenant });
  const isOurs = policy.metadata.name === FUNCTION_POLICY;
  if (open) {
    const fix = isOurs ? repair(tenant, snapshot) : narrow(policy);
    return [breach("function-network", `${nameOf(policy)} opens function pods to ${open}.`, fix)];
  }
  if (isOurs || rules.length === 0) return [];
  const message = `${nameOf(policy)} opens function pods to more than our components. No other tenant matches it at present.`;
  return [notice("function-network", message)];
}

function egressFindings(
  policy: Policy,
  { blockedRanges, openPorts }: EgressSettings,
  tenant: AuditedTenant,
  snapshot: Snapshot,
): Finding[] {
  const isOurs = policy.metadata.name === FUNCTION_POLICY;
  const isMeant = ({ port, endPort = port }: { port?: number | string; endPort?: number | string }) =>
    port === endPort && [DNS_PORT, ...openPorts].some((each) => each === port);
  const rules = (governs(policy, "Egress") ? (policy.spec?.egress ?? []) : []).filter(
    ({ ports }) => coversPort(ports, METADATA_PORT) || !ports?.every(isMeant),
  );
  const open = blockedRanges.filter((range) =>
    rules.some(({ to }) => !to?.length || to.some(({ ipBlock }) => ipBlock && blockHas(ipBlock, range))),
  );
  if (open.length === 0) return [];
  const fix = isOurs ? repair(tenant, snapshot) : narrow(policy);
  return [breach("metadata-service", `${nameOf(policy)} lets function pods reach ${someOf(open)}.`, fix)];
}

/**
 * Returns whether the policy selects a running function or builder pod, or could select one that starts
 * later.
 */
function maySelectFunctions(policy: Policy, { pods }: Snapshot): boolean {
  const selector = policy.spec?.podSelector;
  return (
    couldSelectWorkloads(selector) ||
    (pods(namespaceOf(policy)) ?? []).some(({ metadata }) => selects(selector, metadata.labels ?? {}))
  );
}

function couldSelectWorkloads(selector: LabelSelector | undefined): boolean {
  const certain = requirementsOf(selector).filter(({ key }) => !VARYING_LABELS.includes(key));
  return WORKLOAD_TYPES.some((type) => certain.every((each) => meets(each, { [Label.executorType]: type })));
}

/**
 * Describes the tenants other than `own` that these ingress rules admit. Returns `undefined` if there are
 * none.
 */
function tenantsAdmitted(
  rules: { from?: NetworkPolicyPeer[] }[],
  snapshot: Snapshot,
  {
    own,
    isOfConcern = () => true,
  }: { own?: AuditedTenant; isOfConcern?: (peer: NetworkPolicyPeer) => boolean },
): string | undefined {
  const peers = rules.flatMap(({ from = [] }) => from).filter(isOfConcern);
  const isAnywhere = ({ namespaceSelector, ipBlock }: NetworkPolicyPeer) =>
    namespaceSelector
      ? requirementsOf(namespaceSelector).length === 0
      : ipBlock?.cidr.endsWith("/0") && !ipBlock.except?.length;
  if (rules.some(({ from }) => !from?.length) || peers.some(isAnywhere)) return "every tenant";

  // Most peers select only the control plane's namespace. Dropping those saves testing them against every
  // tenant.
  const wider = peers.filter(
    ({ namespaceSelector }) => namespaceSelector?.matchLabels?.[NAME_LABEL] !== snapshot.controlPlane,
  );
  if (wider.length === 0) return undefined;
  const names = (snapshot.tenants ?? snapshot.chosen)
    .filter(({ name }) => name !== own?.name)
    .filter(({ namespaces }) => namespaces.some((each) => wider.some((peer) => admits(peer, each, snapshot))))
    .map(({ name }) => name);
  return names.length > 0 ? `${names.length > 1 ? "tenants" : "tenant"} ${someOf(names)}` : undefined;
}

/**
 * Returns whether a peer admits pods of this namespace. Its pod selector is ignored, because a tenant can
 * give its pods any label.
 */
function admits(
  { namespaceSelector, ipBlock }: NetworkPolicyPeer,
  namespace: string,
  snapshot: Snapshot,
): boolean {
  if (ipBlock) {
    const addresses = (snapshot.pods(namespace) ?? []).flatMap(({ status }) => status?.podIPs ?? []);
    return addresses.some(({ ip = "" }) => blockHas(ipBlock, ip));
  }
  const labels = snapshot.namespaces?.get(namespace)?.labels;
  return Boolean(namespaceSelector && labels && selects(namespaceSelector, labels));
}

function repair({ name }: AuditedTenant, { components }: Snapshot): string {
  const isOff = components && variablesIn(components.tenantcontroller).CLADDING_NETWORK_POLICY !== "true";
  return isOff ? ENABLE_POLICIES : `Have the tenant controller put it back: clad tenant enable -n ${name}`;
}

function narrow(policy: Policy): string {
  return `Narrow the policy, or delete it: ${kubectl("delete", "NetworkPolicy", refOf(policy))}`;
}

function nameOf(policy: Policy): string {
  return `NetworkPolicy ${keyOf(refOf(policy))}`;
}
