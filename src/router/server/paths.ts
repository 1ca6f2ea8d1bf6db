/** Decodes and rewrites request paths. */

import { posix } from "node:path";
import type { Ref } from "../../kube/objects.ts";
import type { Route } from "../routing/route.ts";

/** The route name that metrics and traces use for requests on the internal listener. */
export const INTERNAL_ROUTE = "/fission-function/{namespace}/{name}";

/** Marks a 404 of the internal listener that means that the path names no function, version or alias. */
export const ROUTE_MISS_HEADER = "x-fission-route-miss";

/** Returns the percent-decoded path, or `undefined` if it is malformed. */
export function decodePath(path: string): string | undefined {
  if (!path.startsWith("/")) return undefined;
  try {
    return path.includes("%") ? decodeURIComponent(path) : path;
  } catch {
    return undefined;
  }
}

/**
 * Splits `rawPath` into the prefix that the router removes and the path that the function receives. Both keep
 * their percent-encoding.
 */
export function splitPath(
  { kind, path: prefix, keepPrefix }: Route,
  rawPath: string,
  matchedRaw = false,
): { prefix: string; path: string } {
  if (kind === "exact") return { prefix: asPrefix(rawPath), path: "/" };
  if (keepPrefix) return { prefix: "", path: rawPath };
  let end = 0;
  for (let bytes = Buffer.byteLength(prefix); bytes > 0; bytes--)
    end += !matchedRaw && rawPath[end] === "%" ? 3 : 1;
  const rest = rawPath.slice(end);
  return { prefix: asPrefix(rawPath.slice(0, end)), path: rest.startsWith("/") ? rest : `/${rest}` };
}

/**
 * Returns a path in a form to which an app can append its own paths. A template can match `//example.com`,
 * which a browser would read as another host in a redirect, so only one leading slash is kept.
 */
function asPrefix(path: string): string {
  const prefix = path.replace(/^[/\\]{2,}/, "/");
  return prefix.endsWith("/") ? prefix.slice(0, -1) : prefix;
}

/**
 * Returns whether any runtime, however leniently it parses paths, could treat this path as a request to load
 * code.
 */
export function isSpecializePath(path: string): boolean {
  if (path === "/") return false;
  const normalized = (decodePath(path.replace(/#.*/s, "")) ?? path)
    .replaceAll("\\", "/")
    .replace(/;[^/]*/g, "");
  return /^(\/v2)?\/specialize(\.\w+)?\/?$/i.test(posix.normalize(normalized));
}

/**
 * Returns the qualified names that an internal path may hold, each with the rest of the path. The more likely one
 * is first. Some clients percent-encode the colon.
 */
export function internalTargets(path: string): { fn: Ref; rest: string }[] {
  const [, root, first = "", second = "", ...rest] = path.split("/");
  if (root !== "fission-function") return [];
  const inDefault = path.slice(`/${root}/${first}`.length) || "/";
  return [
    { fn: { namespace: first, name: second.replace(/%3a/i, ":") }, rest: `/${rest.join("/")}` },
    { fn: { namespace: "default", name: first.replace(/%3a/i, ":") }, rest: inDefault },
  ];
}
