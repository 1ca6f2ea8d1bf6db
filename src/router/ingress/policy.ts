/**
 * What a tenant may have us write. The objects are made with our rights and in our namespace, so an ingress controller
 * cannot tell one tenant's from another's. No I/O.
 */
import { ANY_HOST, normalizeHost } from "../../api/routes.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import type { RouteTable } from "../routing/route-table.ts";
import type { Route } from "../routing/route.ts";
import { stemOf, type Exposure } from "./desired.ts";

export interface ExposurePolicy {
  /** Taken with any value and on any path. A final `*` matches any ending. */
  allowedAnnotations: string[];
  /** Secrets, each with the tenants that may use it. `*` is all of them. */
  tlsSecrets: Record<string, string[]>;
  requireOwnership: boolean;
  /** The tenant's `allow.exposedHosts`. */
  grantedHosts?: string[];
}

/** As in an HTTPRoute. Each one costs a look-up. */
const MOST_HOSTS = 16;

const CLASS = "kubernetes.io/ingress.class";

/** Each acts on its own path alone, and names no backend, Secret, URL or piece of configuration. */
const TUNING = [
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

/** Controllers paste values and paths into their configuration, where these could end a string or a block. */
const UNSAFE_IN_VALUE = /[^\w .,:/-]/;
const UNSAFE_IN_PATH = /[\s\p{Cc}"'`;{}#\\]/u;

/** Why the route may not be exposed in this way, if it may not. */
export function objectionTo(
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
      "Its path has a space, a quote or one of ; { } # \\. Give another in routeConfig.path.",
    );
  if (hosts.length > MOST_HOSTS)
    return stalled("InvalidIngressConfig", `List at most ${MOST_HOSTS} hostnames.`);

  const ownsHosts = hosts.every((host) => host && table.owners.of(host, "")?.has(tenant));
  return (
    hosts.map((host) => placeObjection(host, path, route, table, policy)).find(Boolean) ??
    (tls ? tlsObjection(tls, tenant, ownsHosts, policy) : undefined) ??
    annotationObjection(exposure, () => ownsHosts || hasPlaceToItself(exposure, route, table), policy)
  );
}

/** An ingress controller takes a path as a prefix and knows no methods, so tuning reaches further than the route does. */
function hasPlaceToItself({ hosts, path }: Exposure, route: Route, table: RouteTable): boolean {
  const isWithinRoute =
    path.startsWith(stemOf(route.path)) && (!route.host || hosts.every((host) => host === route.host));
  const isFirstOn = (host: string) =>
    table.owners.of(host, path)?.has(route.trigger.namespace) ??
    !table.hasSeniorWithin(route, host.startsWith("*") ? "" : host, path);
  return isWithinRoute && hosts.every(isFirstOn);
}

function placeObjection(
  host: string,
  path: string,
  route: Route,
  table: RouteTable,
  { requireOwnership, grantedHosts = [] }: ExposurePolicy,
): ConditionState | undefined {
  const tenant = route.trigger.namespace;
  const owners = table.owners.of(host, path);
  const loss = host && !route.host ? table.lossOf(route, host) : undefined;
  if (owners?.has(tenant) === false || loss === "owned" || (loss && loss.to.tenant !== tenant))
    return stalled("HostNotAllowed", `${host}${path} is another tenant's. Choose another host or path.`);

  // A path that was given on every host is no right to a host.
  const isGiven = owners && (!host || owners !== table.owners.of("", path));
  if (!requireOwnership || isGiven || grantedHosts.some((each) => covers(each, host))) return undefined;
  const fix = `clad tenant enable -n ${tenant} --own ${host || path}`;
  return stalled(
    "HostNotAllowed",
    `${host}${path} has not been given to this tenant. An administrator can run "${fix}", ` +
      `or add '${host || ANY_HOST}' to its --allow-exposed-hosts.`,
  );
}

/** `*.DOMAIN` is every host below a domain, as in a claim. `*` is only an exposure with no host. */
function covers(granted: string, host: string): boolean {
  const name = normalizeHost(granted);
  return name === (host || ANY_HOST) || (name.startsWith("*.") && host.endsWith(name.slice(1)));
}

/** A certificate is served for a whole host, whoever else has routes there. */
function tlsObjection(secret: string, tenant: string, ownsHosts: boolean, { tlsSecrets }: ExposurePolicy) {
  const users = Object.hasOwn(tlsSecrets, secret) ? tlsSecrets[secret] : undefined;
  if (users?.some((user) => user === tenant || user === "*")) return undefined;
  if (ownsHosts && secret.startsWith(`${tenant}.`)) return undefined;
  return stalled(
    "TLSSecretNotAllowed",
    `This tenant may not use Secret "${secret}". On a host that it owns, it may use those named "${tenant}.NAME". ` +
      "An administrator can allow others with the chart's router.expose.tlsSecrets.",
  );
}

function annotationObjection(
  { annotations }: Exposure,
  isOwnPlace: () => boolean,
  { allowedAnnotations }: ExposurePolicy,
) {
  const isListed = (key: string) =>
    allowedAnnotations.some((each) =>
      each.endsWith("*") ? key.startsWith(each.slice(0, -1)) : key === each,
    );
  const objection = (key: string, fault: string) =>
    stalled(
      "AnnotationNotAllowed",
      `The annotation ${key} ${fault}. ` +
        "Remove it, or ask an administrator to list it in the chart's router.expose.allowedAnnotations.",
    );
  const unlisted = Object.entries(annotations).filter(([key]) => !isListed(key));
  for (const [key, value] of unlisted) {
    if (key !== CLASS && !TUNING.includes(key)) return objection(key, "is not allowed");
    if (UNSAFE_IN_VALUE.test(value))
      return objection(key, "may hold only letters, digits, spaces and . , : / - _");
  }
  const [tuning] = unlisted.find(([key]) => key !== CLASS) ?? [];
  if (tuning && !isOwnPlace())
    return objection(
      tuning,
      "is allowed only on a host that the tenant owns, or within the route's own host and path if no other tenant's route was there first",
    );
  return undefined;
}
