/** Translates a route's path into Ingress paths that common ingress controllers match in the same way. */

import type { HttpTrigger } from "../../api/kinds.ts";

export interface IngressPath {
  path: string;
  pathType: "Prefix" | "ImplementationSpecific";
}

/**
 * In a path of the type `Prefix`, ingress-nginx rejects all other characters, and Kubernetes rejects `//`.
 */
const VALID_PREFIX_PATH = /^(\/[\w-]+)*\/?$/;

/**
 * Matches a wildcard or a regular expression, which the tenant has written for a particular ingress
 * controller.
 */
const IS_PATTERN = /[*?+^$|()[\]]/;

/**
 * Returns the Ingress paths that match `path` and what the route serves below it. The type `Prefix` means the
 * same to every controller, but matches only whole segments. With other types, ingress-nginx treats a path as
 * a prefix, and AWS ALB needs a wildcard.
 */
export function ingressPathsFor(
  path: string,
  { prefix, relativeurl = "" }: HttpTrigger["spec"],
): IngressPath[] {
  const routePath = prefix || relativeurl;
  const specific = (...paths: string[]): IngressPath[] =>
    paths.map((each) => ({ path: each, pathType: "ImplementationSpecific" }));
  // An exact route needs no paths below it. Other routes may be there, which nobody has asked to expose.
  if (IS_PATTERN.test(path) || (!prefix && path === relativeurl)) return specific(path);
  const endsInSegment =
    !path.endsWith("/") && routePath.startsWith(path) && /[^/]/.test(routePath.charAt(path.length));
  if (endsInSegment) return specific(path, `${path}*`);
  if (VALID_PREFIX_PATH.test(path)) return [{ path, pathType: "Prefix" }];
  return specific(path, path.replace(/\/?$/, "/*"));
}
