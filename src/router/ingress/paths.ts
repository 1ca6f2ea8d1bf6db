import type { HttpTrigger } from "../../api/kinds.ts";

export interface IngressPath {
  path: string;
  pathType: "Prefix" | "ImplementationSpecific";
}

/** ingress-nginx refuses any other character in a path of the type `Prefix`, and Kubernetes refuses `//`. */
const VALID_PREFIX_PATH = /^(\/[\w-]+)*\/?$/;

/** A wildcard or a regular expression, which its author has written for their own controller. */
const IS_PATTERN = /[*?+^$|()[\]]/;

/**
 * The paths of an Ingress that match `path`, and what the route serves below it. `Prefix` means the same to every controller, but
 * matches whole segments only. Without it, ingress-nginx takes a path as a prefix, and AWS ALB needs a wildcard.
 */
export function ingressPathsFor(
  path: string,
  { prefix, relativeurl = "" }: HttpTrigger["spec"],
): IngressPath[] {
  const routePath = prefix || relativeurl;
  const specific = (...paths: string[]): IngressPath[] =>
    paths.map((each) => ({ path: each, pathType: "ImplementationSpecific" }));
  // An exact route needs nothing below it, where there may be routes that nobody has asked to expose.
  if (IS_PATTERN.test(path) || (!prefix && path === relativeurl)) return specific(path);
  const endsInSegment =
    !path.endsWith("/") && routePath.startsWith(path) && /[^/]/.test(routePath.charAt(path.length));
  if (endsInSegment) return specific(path, `${path}*`);
  if (VALID_PREFIX_PATH.test(path)) return [{ path, pathType: "Prefix" }];
  return specific(path, path.replace(/\/?$/, "/*"));
}
