/** Reads the hosts and paths of an HTTPTrigger. */

import type { HttpTrigger } from "./kinds.ts";

type Spec = HttpTrigger["spec"];

export type RouteKeyFields = Pick<Spec, "host" | "prefix" | "relativeurl">;

/** Stands for an Ingress or HTTPRoute with no host, in an HTTPTrigger and in `allow.exposedHosts`. */
export const ANY_HOST = "*";

/**
 * Returns a host name or `Host` header in lower case, without its port or a final dot. An IPv6 literal keeps
 * its brackets.
 */
export function normalizeHost(host: string): string {
  const end = host.indexOf(":", host.startsWith("[") ? host.indexOf("]") : 0);
  const name = (end < 0 ? host : host.slice(0, end)).toLowerCase();
  return name.endsWith(".") ? name.slice(0, -1) : name;
}

/**
 * Returns whether a route has no host and no literal first path segment. Such a route needs
 * `allow.catchAllRoutes`.
 */
export function isCatchAll({ host = "", prefix, relativeurl = "" }: RouteKeyFields): boolean {
  return !normalizeHost(host) && (prefix ? prefix === "/" : /^\/?[^/]*\{/.test(relativeurl));
}

/** Returns the hosts that a trigger asks to expose through an Ingress or a Gateway. */
export function exposedHostsOf({ routeConfig, createingress, ingressconfig, host = "" }: Spec): string[] {
  if (!routeConfig && !createingress) return [];
  const listed = [...new Set(routeConfig?.hostnames?.map(exposedHost))];
  if (routeConfig?.provider === "gateway") {
    const named = listed.filter((name) => name !== ANY_HOST);
    return named.length > 0 ? named : [ANY_HOST];
  }
  if (listed.length > 0) return listed;
  return [exposedHost(ingressconfig?.host && ingressconfig.path ? ingressconfig.host : host)];
}

function exposedHost(name: string): string {
  return normalizeHost(name) || ANY_HOST;
}
