import { posix } from "node:path";
import type { Ref } from "../../kube/objects.ts";
import type { Route } from "../routing/route.ts";

/** What stands for the route of a call on the internal listener, in metrics and traces. */
export const INTERNAL_ROUTE = "/fission-function/{namespace}/{name}";

/** `undefined` for a path that is malformed. */
export function decodePath(path: string): string | undefined {
  if (!path.startsWith("/")) return undefined;
  try {
    return path.includes("%") ? decodeURIComponent(path) : path;
  } catch {
    return undefined;
  }
}

/** The path that the function sees. What is left of `rawPath` keeps the escapes that it came with. */
export function forwardedPath(
  { kind, path: prefix, keepPrefix }: Route,
  rawPath: string,
  matchedRaw = false,
): string {
  if (kind === "exact") return "/";
  if (keepPrefix) return rawPath;
  let end = 0;
  for (let bytes = Buffer.byteLength(prefix); bytes > 0; bytes--)
    end += !matchedRaw && rawPath[end] === "%" ? 3 : 1;
  const rest = rawPath.slice(end);
  return rest.startsWith("/") ? rest : `/${rest}`;
}

/** Whether any runtime could read this path as an order to load code, however leniently it reads paths. */
export function isSpecializePath(path: string): boolean {
  if (path === "/") return false;
  const normalized = (decodePath(path.replace(/#.*/s, "")) ?? path)
    .replaceAll("\\", "/")
    .replace(/;[^/]*/g, "");
  return /^(\/v2)?\/specialize(\.\w+)?\/?$/i.test(posix.normalize(normalized));
}

/** The Functions that a path of the internal listener may mean, each with the rest of the path. The likelier is first. */
export function internalTargets(path: string): { fn: Ref; rest: string }[] {
  const [, root, first = "", second = "", ...rest] = path.split("/");
  if (root !== "fission-function") return [];
  const inDefault = path.slice(`/${root}/${first}`.length) || "/";
  return [
    { fn: { namespace: first, name: second }, rest: `/${rest.join("/")}` },
    { fn: { namespace: "default", name: first }, rest: inDefault },
  ];
}
