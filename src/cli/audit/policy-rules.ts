/** Matches the ports and IP blocks of a NetworkPolicy. It does no I/O. */

import type { IPBlock, NetworkPolicy, NetworkPolicyPort } from "kubernetes-types/networking/v1.js";
import { rangeContains } from "../../base/addresses.ts";

/**
 * Returns whether the policy applies to this direction. Rules for a direction that is not in `policyTypes`
 * have no effect.
 */
export function appliesTo({ spec }: NetworkPolicy, direction: "Ingress" | "Egress"): boolean {
  return spec?.policyTypes?.includes(direction) ?? false;
}

/** Returns whether a rule's ports include this TCP port. A rule with no ports includes all of them. */
export function coversPort(
  ports: NetworkPolicyPort[] | undefined,
  portNumber: number,
  name?: string,
): boolean {
  if (!ports?.length) return true;
  return ports.some(({ protocol = "TCP", port, endPort }) => {
    if (protocol !== "TCP") return false;
    if (typeof port === "string") return port === name;
    return port === undefined || (port <= portNumber && portNumber <= (endPort ?? port));
  });
}

/**
 * Returns whether the IP block includes any address of `range`, which is a CIDR range or a single address.
 */
export function blockOverlaps({ cidr, except = [] }: IPBlock, range: string): boolean {
  const shared = rangeContains(cidr, range) ? range : rangeContains(range, cidr) ? cidr : undefined;
  return shared !== undefined && !except.some((each) => rangeContains(each, shared));
}
