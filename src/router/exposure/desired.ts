/** The Ingress or HTTPRoute that a trigger asks for. No I/O. */
import type { HttpTrigger } from "../../api/kinds.ts";
import { Label, Port } from "../../api/names.ts";
import { fingerprint } from "../../base/data.ts";
import { manifest, type Manifest } from "../../kube/kinds.ts";
import { keyOf, refOf, type KubeObject, type Ref } from "../../kube/objects.ts";
import { HttpRoutes, Ingresses, type HttpRoute } from "./kinds.ts";

type Spec = HttpTrigger["spec"];

/** What a trigger asks for, in whichever of the two ways it does. */
export interface Exposure {
  provider: "ingress" | "gateway";
  /** An empty host is any. There is at least one. */
  hosts: string[];
  path: string;
  annotations: Record<string, string>;
  tls?: string;
  parentRefs?: HttpRoute["spec"]["parentRefs"];
}

export const EXPOSED_LABELS = { [Label.managedBy]: "cladding-router" };

const TRIGGER_ANNOTATION = "cladding.dev/trigger";

/** Changes when a field goes too, which comparing the fields that we want would not show. */
const HASH_ANNOTATION = "cladding.dev/exposure-hash";

const BACKEND = "router";
const LONGEST_NAME = 253;
const LONGEST_LABEL = 63;

export function exposureOf({ spec }: HttpTrigger): Exposure | undefined {
  if (spec.routeConfig?.provider === "gateway") return throughGateway(spec.routeConfig);
  return spec.routeConfig || spec.createingress ? throughIngress(spec) : undefined;
}

function throughGateway({
  hostnames = [],
  path,
  annotations,
  gateway,
}: NonNullable<Spec["routeConfig"]>): Exposure {
  const hosts = hostsIn(hostnames).filter(Boolean);
  return {
    provider: "gateway",
    hosts: hosts.length > 0 ? hosts : [""],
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

function throughIngress(spec: Spec): Exposure {
  const { routeConfig, ingressconfig } = spec;
  const { annotations, tls } = routeConfig ?? ingressconfig ?? {};
  const { host, path } = ingressPlaceOf(spec);
  return {
    provider: "ingress",
    hosts: hostsIn(routeConfig?.hostnames?.length ? routeConfig.hostnames : [host]),
    path: routeConfig?.path || path,
    annotations: annotations ?? {},
    tls: tls || undefined,
  };
}

function ingressPlaceOf({ ingressconfig: older, host = "", prefix, relativeurl = "" }: Spec) {
  return older?.host && older.path
    ? { host: older.host, path: older.path }
    : { host, path: stemOf(prefix || relativeurl) };
}

/** A path up to its first variable. No ingress controller reads our templates. */
export function stemOf(path: string): string {
  return path.replace(/\{.*/s, "");
}

function hostsIn(names: string[]): string[] {
  return [...new Set(names.map((name) => (name === "*" ? "" : name.toLowerCase())))];
}

/** A namespace's name has no dot, so no two tenants can come to the same name. */
export function exposedName({ namespace, name }: Ref): string {
  const whole = `${namespace}.${name}`;
  const hash = fingerprint(name);
  return whole.length <= LONGEST_NAME ? whole : whole.slice(0, LONGEST_NAME - hash.length) + hash;
}

/** The trigger that we made this object for. */
export function triggerOf({ metadata }: KubeObject): Ref | undefined {
  const [namespace, name] = metadata?.annotations?.[TRIGGER_ANNOTATION]?.split("/") ?? [];
  return namespace && name ? { namespace, name } : undefined;
}

export function desiredObject(trigger: HttpTrigger, exposure: Exposure, controlPlane: string): Manifest {
  const { provider, hosts, path, tls, parentRefs = [] } = exposure;
  const ref = refOf(trigger);
  const labels = {
    ...EXPOSED_LABELS,
    triggerNamespace: ref.namespace,
    triggerName: ref.name.length <= LONGEST_LABEL ? ref.name : "",
    functionName: trigger.spec.functionref.name ?? "",
  };
  const annotations = {
    ...exposure.annotations,
    [TRIGGER_ANNOTATION]: keyOf(ref),
    [HASH_ANNOTATION]: fingerprint(exposure),
  };
  const metadata = { name: exposedName(ref), namespace: controlPlane, labels, annotations };
  const named = hosts.some(Boolean) ? hosts.filter(Boolean) : undefined;

  if (provider === "gateway") {
    const rule = {
      matches: [{ path: { type: "PathPrefix" as const, value: path } }],
      backendRefs: [{ name: BACKEND, port: Port.service }],
    };
    return manifest(HttpRoutes, { metadata, spec: { parentRefs, hostnames: named, rules: [rule] } });
  }
  const backend = { service: { name: BACKEND, port: { number: Port.service } } };
  const http = { paths: [{ path, pathType: "ImplementationSpecific", backend }] };
  return manifest(Ingresses, {
    metadata,
    spec: {
      rules: hosts.map((host) => ({ host: host || undefined, http })),
      tls: tls ? [{ hosts: named, secretName: tls }] : undefined,
    },
  });
}
