/** What the parts of a NetworkPolicy match. No I/O. */
import type { LabelSelector, LabelSelectorRequirement } from "kubernetes-types/meta/v1.js";
import type { IPBlock, NetworkPolicy, NetworkPolicyPort } from "kubernetes-types/networking/v1.js";
import { rangeContains } from "../../base/addresses.ts";

export type Labels = Record<string, string>;

export function requirementsOf({
  matchLabels = {},
  matchExpressions = [],
}: LabelSelector = {}): LabelSelectorRequirement[] {
  const equal = Object.entries(matchLabels).map(([key, value]) => ({ key, operator: "In", values: [value] }));
  return [...equal, ...matchExpressions];
}

export function meets({ key, operator, values = [] }: LabelSelectorRequirement, labels: Labels): boolean {
  const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
  const isListed = value !== undefined && values.includes(value);
  if (operator === "In" || operator === "NotIn") return isListed === (operator === "In");
  return (value !== undefined) === (operator === "Exists");
}

export function selects(selector: LabelSelector | undefined, labels: Labels): boolean {
  return requirementsOf(selector).every((each) => meets(each, labels));
}

/** Rules of a direction that is not among the policy's types have no effect. */
export function governs({ spec }: NetworkPolicy, direction: "Ingress" | "Egress"): boolean {
  return spec?.policyTypes?.includes(direction) ?? false;
}

/** For a TCP port. A rule with no ports has them all. */
export function coversPort(ports: NetworkPolicyPort[] | undefined, number: number, name?: string): boolean {
  if (!ports?.length) return true;
  return ports.some(({ protocol = "TCP", port, endPort }) => {
    if (protocol !== "TCP") return false;
    if (typeof port === "string") return port === name;
    return port === undefined || (port <= number && number <= (endPort ?? port));
  });
}

/** Whether the block has any address of a range, or a single address. */
export function blockHas({ cidr, except = [] }: IPBlock, range: string): boolean {
  const shared = rangeContains(cidr, range) ? range : rangeContains(range, cidr) ? cidr : undefined;
  return shared !== undefined && !except.some((each) => rangeContains(each, shared));
}
