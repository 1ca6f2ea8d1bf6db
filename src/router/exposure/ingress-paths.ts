export interface IngressPath {
  path: string;
  pathType: "Prefix" | "ImplementationSpecific";
}

/** ingress-nginx refuses any other character in a path of the type `Prefix`, and Kubernetes refuses `//`. */
const FITS_PREFIX = /^(\/[\w-]+)*\/?$/;

/** A wildcard or a regular expression, which its author has written for their own controller. */
const IS_PATTERN = /[*?+^$|()[\]]/;

/**
 * The paths of an Ingress that match `path` and everything below it. `Prefix` means the same to every controller, but
 * matches whole segments only. Without it, ingress-nginx takes a path as a prefix, and AWS ALB needs a wildcard.
 */
export function ingressPathsFor(path: string, routePath: string): IngressPath[] {
  const specific = (...paths: string[]): IngressPath[] =>
    paths.map((each) => ({ path: each, pathType: "ImplementationSpecific" }));
  if (IS_PATTERN.test(path)) return specific(path);
  const endsInSegment =
    !path.endsWith("/") && routePath.startsWith(path) && /[^/]/.test(routePath.charAt(path.length));
  if (endsInSegment) return specific(path, `${path}*`);
  if (FITS_PREFIX.test(path)) return [{ path, pathType: "Prefix" }];
  return specific(path, path.replace(/\/?$/, "/*"));
}
