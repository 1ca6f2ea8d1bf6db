/** Builds the Ingress or HTTPRoute that a trigger asks for. It does no I/O. */

import type { HttpTrigger } from "../../api/kinds.ts";
import { Label, Port } from "../../api/names.ts";
import { ANY_HOST, exposedHostsOf } from "../../api/routes.ts";
import { containsFields, hashObject } from "../../base/data.ts";
import { manifest, type Manifest } from "../../kube/kinds.ts";
import { keyOf, refOf, type KubeObject, type Ref } from "../../kube/objects.ts";
import { isCreatedByFission } from "../fission/ingress-adoption.ts";
import { ingressPathsFor, type IngressPath } from "./paths.ts";
import { HttpRoutes, Ingresses, type HttpRoute } from "./kinds.ts";

type Spec = HttpTrigger["spec"];

/**
 * How a trigger asks to be exposed, through `routeConfig` or the older `ingressconfig`. Its hash is stored.
 */
export interface Exposure {
  provider: "ingress" | "gateway";
  /** At least one host. An empty string matches every host. */
  hosts: string[];
  path: string;
  /** The Ingress paths that match `path` and what the route serves below it. */
  ingressPaths?: IngressPath[];
  annotations: Record<string, string>;
  tls?: string;
  parentRefs?: HttpRoute["spec"]["parentRefs"];
}

export const EXPOSED_LABELS = { [Label.managedBy]: "cladding-router" };

const TRIGGER_ANNOTATION = "cladding.dev/trigger";

/**
 * A hash of the `Exposure`. It reveals a removed field, which a comparison of the desired fields would miss.
 */
const HASH_ANNOTATION = "cladding.dev/exposure-hash";

const ROUTER_SERVICE = "router";
const MAX_NAME_LENGTH = 253;
const MAX_LABEL_LENGTH = 63;

export function exposureOf({ spec }: HttpTrigger): Exposure | undefined {
  const hosts = exposedHostsOf(spec).map((host) => (host === ANY_HOST ? "" : host));
  if (hosts.length === 0) return undefined;
  return spec.routeConfig?.provider === "gateway"
    ? gatewayExposure(spec.routeConfig, hosts)
    : ingressExposure(spec, hosts);
}

function gatewayExposure(
  { path, annotations, gateway }: NonNullable<Spec["routeConfig"]>,
  hosts: string[],
): Exposure {
  return {
    provider: "gateway",
    hosts,
    path: path || "/",
    annotations: annotations ?? {},
    parentRefs: gateway?.parentRefs?.map(({ name, namespace, sectionName, port }) => ({
      name,
      namespace: namespace || undefined,
      sectionName: sectionName || undefined,
      port,
    })),
  };
}

function ingressExposure(spec: Spec, hosts: string[]): Exposure {
  const { routeConfig, ingressconfig } = spec;
  const { annotations, tls } = routeConfig ?? ingressconfig ?? {};
  const path = routeConfig?.path || ingressPathOf(spec);
  return {
    provider: "ingress",
    hosts,
    path,
    ingressPaths: ingressPathsFor(path, spec),
    annotations: annotations ?? {},
    tls: tls || undefined,
  };
}

function ingressPathOf({ ingressconfig: legacy, prefix, relativeurl = "" }: Spec): string {
  return legacy?.host && legacy.path ? legacy.path : literalPrefixOf(prefix || relativeurl);
}

/** Returns a path up to its first variable. Ingress controllers do not understand path templates. */
export function literalPrefixOf(path: string): string {
  return path.replace(/\{.*/s, "");
}

/**
 * Returns the name of a trigger's object. A namespace's name has no dot, so two tenants never get the same
 * name.
 */
export function exposedName({ namespace, name }: Ref): string {
  const fullName = `${namespace}.${name}`;
  const hash = hashObject(name);
  return fullName.length <= MAX_NAME_LENGTH
    ? fullName
    : fullName.slice(0, MAX_NAME_LENGTH - hash.length) + hash;
}

/** Selects the objects of both Cladding and Fission. */
export const EXPOSED_SELECTOR = "triggerNamespace";

export function isManagedByCladding({ metadata }: KubeObject): boolean {
  return containsFields(metadata?.labels, EXPOSED_LABELS);
}

/**
 * Returns the trigger that an object belongs to. On Fission's objects, a tenant controls every annotation.
 */
export function triggerOf(object: KubeObject): Ref | undefined {
  const { labels = {}, annotations = {} } = object.metadata ?? {};
  const noted = isManagedByCladding(object) ? annotations[TRIGGER_ANNOTATION]?.split("/") : undefined;
  const [namespace, name] = isCreatedByFission(object)
    ? [labels.triggerNamespace, labels.triggerName]
    : (noted ?? []);
  return namespace && name ? { namespace, name } : undefined;
}

export function desiredIngressOrRoute(
  trigger: HttpTrigger,
  exposure: Exposure,
  controlPlane: string,
): Manifest {
  const { provider, hosts, path, ingressPaths = [], tls, parentRefs = [] } = exposure;
  const ref = refOf(trigger);
  const labels = {
    ...EXPOSED_LABELS,
    triggerNamespace: ref.namespace,
    triggerName: ref.name.length <= MAX_LABEL_LENGTH ? ref.name : "",
    functionName: trigger.spec.functionref.name ?? "",
  };
  const annotations = {
    ...exposure.annotations,
    [TRIGGER_ANNOTATION]: keyOf(ref),
    [HASH_ANNOTATION]: hashObject(exposure),
  };
  const metadata = { name: exposedName(ref), namespace: controlPlane, labels, annotations };
  const hostnames = hosts.some(Boolean) ? hosts.filter(Boolean) : undefined;

  if (provider === "gateway") {
    const rule = {
      matches: [{ path: { type: "PathPrefix" as const, value: path } }],
      backendRefs: [{ name: ROUTER_SERVICE, port: Port.service }],
    };
    return manifest(HttpRoutes, { metadata, spec: { parentRefs, hostnames, rules: [rule] } });
  }
  const backend = { service: { name: ROUTER_SERVICE, port: { number: Port.service } } };
  const http = { paths: ingressPaths.map((each) => ({ ...each, backend })) };
  return manifest(Ingresses, {
    metadata,
    spec: {
      rules: hosts.map((host) => ({ host: host || undefined, http })),
      tls: tls ? [{ hosts: hostnames, secretName: tls }] : undefined,
    },
  });
}
