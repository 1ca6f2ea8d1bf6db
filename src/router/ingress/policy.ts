/**
 * Decides which Ingresses and HTTPRoutes a tenant may ask for. The router creates them with its own
 * permissions in the control-plane namespace, so an ingress controller cannot tell tenants apart. This module
 * does no I/O.
 */

import { ANY_HOST, normalizeHost } from "../../api/routes.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import type { RouteTable } from "../routing/route-table.ts";
import type { Route } from "../routing/route.ts";
import { literalPrefixOf, type Exposure } from "./desired.ts";

export interface ExposurePolicy {
  /** Annotations that are allowed with any value and on any path. A final `*` matches any suffix. */
  allowedAnnotations: string[];
  /** The tenants that may use each TLS Secret. `*` means all tenants. */
  tlsSecrets: Record<string, string[]>;
  requireOwnership: boolean;
  /** The tenant's `allow.exposedHosts`. */
  grantedHosts?: string[];
}

/** The limit is that of an HTTPRoute. Each host costs one lookup in the route table. */
const MAX_HOSTS = 16;

const INGRESS_CLASS = "kubernetes.io/ingress.class";

/**
 * Annotations that affect only their own path, and that name no backend, Secret, URL or configuration
 * snippet.
 */
const TUNING_ANNOTATIONS = [
  "ssl-redirect",
  "force-ssl-redirect",
  "proxy-body-size",
  "proxy-buffering",
  "proxy-request-buffering",
  "proxy-connect-timeout",
  "proxy-read-timeout",
  "proxy-send-timeout",
  "limit-connections",
  "limit-rps",
  "limit-rpm",
  "allowlist-source-range",
  "whitelist-source-range",
].map((name) => `nginx.ingress.kubernetes.io/${name}`);

/**
 * Ingress controllers copy values and paths into their configuration, where these characters could end a
 * string.
 */
const UNSAFE_IN_VALUE = /[^\w .,:/-]/;
const UNSAFE_IN_PATH = /[\s\p{Cc}"'`;{}#\\]/u;

/** Returns why the route may not be exposed in this way, or `undefined` if it may. */
export function exposureViolation(
  exposure: Exposure,
  route: Route,
  table: RouteTable,
  policy: ExposurePolicy,
): ConditionState | undefined {
  const { hosts, path, tls } = exposure;
  const tenant = route.trigger.namespace;
  if (UNSAFE_IN_PATH.test(path))
    return stalled(
      "InvalidIngressConfig",
      "The exposed path contains a space, a quote or one of ; { } # \\. Set another path in spec.routeConfig.path.",
    );
  if (hosts.length > MAX_HOSTS)
    return stalled("InvalidIngressConfig", `List at most ${MAX_HOSTS} hostnames.`);

  const ownsHosts = hosts.every((host) => host && table.claims.ownersOf(host, "")?.has(tenant));
  return (
    hosts.map((host) => hostViolation(host, path, route, table, policy)).find(Boolean) ??
    (tls ? tlsViolation(tls, tenant, ownsHosts, policy) : undefined) ??
    annotationViolation(exposure, () => ownsHosts || isFirstOnHostAndPath(exposure, route, table), policy)
  );
}

/**
 * Returns whether the exposure stays within the route, and no other tenant was there first. An ingress
 * controller matches by prefix and ignores methods, so a tuning annotation affects more requests than the
 * route gets.
 */
function isFirstOnHostAndPath({ hosts, path }: Exposure, route: Route, table: RouteTable): boolean {
  const isWithinRoute =
    path.startsWith(literalPrefixOf(route.path)) &&
    (!route.host || hosts.every((host) => host === route.host));
  const isFirstOn = (host: string) =>
    table.claims.ownersOf(host, path)?.has(route.trigger.namespace) ??
    !table.hasOlderRouteWithin(route, host.startsWith("*") ? "" : host, path);
  return isWithinRoute && hosts.every(isFirstOn);
}

function hostViolation(
  host: string,
  path: string,
  route: Route,
  table: RouteTable,
  { requireOwnership, grantedHosts = [] }: ExposurePolicy,
): ConditionState | undefined {
  const tenant = route.trigger.namespace;
  const owners = table.claims.ownersOf(host, path);
  const conflict = host && !route.host ? table.conflictOf(route, host) : undefined;
  const isTaken = conflict && (conflict.type === "not-owned" || conflict.by.tenant !== tenant);
  if (isTaken || owners?.has(tenant) === false)
    return stalled(
      "HostNotAllowed",
      `${host}${path} belongs to another tenant. Choose another host or path.`,
    );

  // A claim of a path on every host gives no right to expose a particular host.
  const isAssigned = owners && (!host || owners !== table.claims.ownersOf("", path));
  if (!requireOwnership || isAssigned || grantedHosts.some((each) => covers(each, host))) return undefined;
  const fix = `clad tenant enable -n ${tenant} --own ${host || path}`;
  return stalled(
    "HostNotAllowed",
    `${host}${path} is not assigned to this tenant. An administrator can run "${fix}", ` +
      `or add '${host || ANY_HOST}' to its --allow-exposed-hosts.`,
  );
}

/**
 * Returns whether a granted host covers `host`. `*.DOMAIN` covers its subdomains, and `*` only the empty
 * host.
 */
function covers(granted: string, host: string): boolean {
  const name = normalizeHost(granted);
  return name === (host || ANY_HOST) || (name.startsWith("*.") && host.endsWith(name.slice(1)));
}

/**
 * Checks the TLS Secret. A certificate applies to a whole host, including other tenants' routes on that host.
 */
function tlsViolation(secret: string, tenant: string, ownsHosts: boolean, { tlsSecrets }: ExposurePolicy) {
  const users = Object.hasOwn(tlsSecrets, secret) ? tlsSecrets[secret] : undefined;
  if (users?.some((user) => user === tenant || user === "*")) return undefined;
  if (ownsHosts && secret.startsWith(`${tenant}.`)) return undefined;
  return stalled(
    "TLSSecretNotAllowed",
    `This tenant may not use Secret "${secret}". On a host that it owns, it may use those named "${tenant}.NAME". ` +
      "An administrator can allow others with the chart's router.expose.tlsSecrets.",
  );
}

function annotationViolation(
  { annotations }: Exposure,
  mayTune: () => boolean,
  { allowedAnnotations }: ExposurePolicy,
) {
  const isListed = (key: string) =>
    allowedAnnotations.some((each) =>
      each.endsWith("*") ? key.startsWith(each.slice(0, -1)) : key === each,
    );
  const violation = (key: string, problem: string) =>
    stalled(
      "AnnotationNotAllowed",
      `The annotation ${key} ${problem}. ` +
        "Remove it, or ask an administrator to list it in the chart's router.expose.allowedAnnotations.",
    );
  const unlisted = Object.entries(annotations).filter(([key]) => !isListed(key));
  for (const [key, value] of unlisted) {
    if (key !== INGRESS_CLASS && !TUNING_ANNOTATIONS.includes(key)) return violation(key, "is not allowed");
    if (UNSAFE_IN_VALUE.test(value))
      return violation(key, "may contain only letters, digits, spaces and . , : / - _");
  }
  const [tuning] = unlisted.find(([key]) => key !== INGRESS_CLASS) ?? [];
  if (tuning && !mayTune())
    return violation(
      tuning,
      "is allowed only on a host that the tenant owns, or within the route's own host and path if no other tenant's route was there first",
    );
  return undefined;
}
