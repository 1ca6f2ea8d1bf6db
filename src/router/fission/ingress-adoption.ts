/** Recognizes and adopts the Ingresses and HTTPRoutes that Fission created before the takeover. */

import type { Manifest } from "../../kube/kinds.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { Ingresses } from "../ingress/kinds.ts";

/**
 * Returns whether Fission created the object, which it names after the trigger alone. The router keeps using such an
 * object, because an ingress controller may reject a second one for the same path.
 */
export function isCreatedByFission({ metadata }: KubeObject): boolean {
  return metadata?.name === metadata?.labels?.triggerName;
}

/** Returns a merge patch that turns Fission's object into `desired`. A server-side apply would leave Fission's fields. */
export function adoptionPatch(
  existing: KubeObject,
  { metadata, kind, spec = {} }: Manifest & { spec?: object },
): object {
  const removing = (keys: string[]) => Object.fromEntries(keys.map((key) => [key, null]));
  const annotations = removing(Object.keys(existing.metadata?.annotations ?? {}));
  const fields = Object.fromEntries(Object.entries(spec).filter(([, value]) => value !== undefined));
  return {
    metadata: { labels: metadata?.labels, annotations: { ...annotations, ...metadata?.annotations } },
    spec: { ...removing(kind === Ingresses.kind ? ["rules", "tls"] : ["hostnames"]), ...fields },
  };
}
