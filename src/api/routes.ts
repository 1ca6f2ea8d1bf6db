/** What the fields of an HTTPTrigger mean for hosts and paths. */
import type { HttpTrigger } from "./kinds.ts";

type Spec = HttpTrigger["spec"];

export type RouteKeyFields = Pick<Spec, "host" | "prefix" | "relativeurl">;

/** An exposure with no host, as an HTTPTrigger and `allow.exposedHosts` write it. */
export const ANY_HOST = "*";

/** A host name or a `Host` header in lower case, without its port or a final dot. An IPv6 literal keeps its brackets. */
export function normalizeHost(host: string): string {
  const end = host.indexOf(":", host.startsWith("[") ? host.indexOf("]") : 0);
  const name = (end < 0 ? host : host.slice(0, end)).toLowerCase();
  return name.endsWith(".") ? name.slice(0, -1) : name;
}

/** Whether the route has no host, and its path does not begin with a literal segment. It needs `allow.catchAllRoutes`. */
export function isCatchAll({ host = "", prefix, relativeurl = "" }: RouteKeyFields): boolean {
  return !normalizeHost(host) && (prefix ? prefix === "/" : /^\/?[^/]*\{/.test(relativeurl));
}

/** The hosts that a trigger asks to expose through an Ingress or a Gateway. Empty if it asks for neither. */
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
