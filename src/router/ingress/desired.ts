/** The Ingress or HTTPRoute that a trigger asks for. No I/O. */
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

/** What a trigger asks for, in whichever of the two ways it does. */
export interface Exposure {
  provider: "ingress" | "gateway";
  /** An empty host is any. There is at least one. */
  hosts: string[];
  path: string;
  /** What an Ingress needs to match `path`, and what the route serves below it. */
  ingressPaths?: IngressPath[];
  annotations: Record<string, string>;
  tls?: string;
  parentRefs?: HttpRoute["spec"]["parentRefs"];
}

export const EXPOSED_LABELS = { [Label.managedBy]: "cladding-router" };

const TRIGGER_ANNOTATION = "cladding.dev/trigger";

/** Changes when a field goes too, which comparing the fields that we want would not show. */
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

/** A path up to its first variable. No ingress controller reads our templates. */
export function literalPrefixOf(path: string): string {
  return path.replace(/\{.*/s, "");
}

/** A namespace's name has no dot, so no two tenants can come to the same name. */
export function exposedName({ namespace, name }: Ref): string {
  const fullName = `${namespace}.${name}`;
  const hash = hashObject(name);
  return fullName.length <= MAX_NAME_LENGTH
    ? fullName
    : fullName.slice(0, MAX_NAME_LENGTH - hash.length) + hash;
}

/** Ours and Fission's have it. */
export const EXPOSED_SELECTOR = "triggerNamespace";

export function isManagedByCladding({ metadata }: KubeObject): boolean {
  return containsFields(metadata?.labels, EXPOSED_LABELS);
}

/** The trigger that an object was made for. On Fission's, every annotation is the tenant's to choose. */
export function triggerOf(object: KubeObject): Ref | undefined {
  const { labels = {}, annotations = {} } = object.metadata ?? {};
  const noted = isManagedByCladding(object) ? annotations[TRIGGER_ANNOTATION]?.split("/") : undefined;
  const [namespace, name] = isCreatedByFission(object)
    ? [labels.triggerNamespace, labels.triggerName]
    : (noted ?? []);
  return namespace && name ? { namespace, name } : undefined;
}

export function desiredObject(trigger: HttpTrigger, exposure: Exposure, controlPlane: string): Manifest {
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

export { isCreatedByFission as isInherited };
