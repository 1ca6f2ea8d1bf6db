/**
 * Keeps a tenant's other routes from getting the requests for a protected route's path. That would otherwise happen
 * while the protected route is not served, and for a spelling of the path that only the function treats as the same.
 */

import type { IncomingMessage } from "node:http";
import { unescape } from "node:querystring";
import { methodsOf } from "../../api/defaults.ts";
import type { HttpTrigger } from "../../api/kinds.ts";
import { HTTP_METHODS } from "../../api/names.ts";
import { authOf } from "../../api/route-auth.ts";
import { getOrCreate } from "../../base/data.ts";
import { refOf, type Ref, type Stored } from "../../kube/objects.ts";
import { compareSpecificity } from "../routing/lookup.ts";
import { isTemplate, rewriteTemplate, TemplateError } from "../routing/path-template.ts";
import { RouteTable } from "../routing/route-table.ts";
import { parseRouteKey, type Route, type RouteKey } from "../routing/route.ts";

const ANY_PRECEDENCE = { claimedAt: 0, inheritedFromFission: false };

/** Servers resolve `.` and `..` segments in different ways, so the router cannot tell which path a function would see. */
const DOT_SEGMENT = /\/\.\.?(\/|$)/;

export class ProtectedPaths {
  /** For each tenant that has any, its protected triggers with normalized paths, whether they are served or not. */
  readonly #tables = new Map<string, RouteTable>();

  /** Records a trigger's protected path, or forgets it if the trigger is open or `deleted`. */
  update(trigger: Stored<HttpTrigger>, deleted: boolean): void {
    const ref = refOf(trigger);
    const auth = deleted ? undefined : authOf(trigger);
    if (!auth && !this.#tables.has(ref.namespace)) return;
    const table = getOrCreate(
      this.#tables,
      ref.namespace,
      () => new RouteTable({ matchesIfTooCostly: true }),
    );
    const previous = table.get(ref);
    const key = auth && normalizedKey(trigger, previous);
    table.set(ref, key && { ...key, ...claimOf(trigger, ref), auth });
    const bucket = previous && table.bucketOf(ref.namespace, previous);
    if (bucket) table.release(bucket);
    if (table.size === 0) this.#tables.delete(ref.namespace);
  }

  /** Returns whether a request that has matched `route` must be refused. */
  forbids(
    route: Route,
    { method = "GET", headers }: Pick<IncomingMessage, "method" | "headers">,
    rawPath: string,
  ): boolean {
    const table = this.#tables.get(route.trigger.namespace);
    if (!table) return false;
    const normalized = normalize(rawPath.replace(/#.*/s, ""));
    // An exact route has no other spellings, so only the same path in a protected trigger can take its requests.
    const isExact = route.kind === "exact" && !route.template;
    const outranks = (candidate: string, asMethod: string) => {
      const found = table.match(asMethod, headers.host ?? "", candidate);
      if (found?.outcome !== "matched" || (route.auth && found.route.trigger.name === route.trigger.name))
        return false;
      const { declared } = found.route as ProtectedPath;
      if (isExact && declared.path !== route.path) return false;
      const order = compareSpecificity(declared, route);
      return order > 0 || (order === 0 && !route.auth && asMethod === method);
    };
    if (isExact) return outranks(normalized, method);
    if (DOT_SEGMENT.test(normalized)) return true;
    const spellings = [normalized, normalized.endsWith("/") ? normalized.slice(0, -1) : `${normalized}/`];
    // Most servers run the handler of GET for HEAD.
    return spellings.some((each) => outranks(each, method) || (method === "HEAD" && outranks(each, "GET")));
  }
}

/** A route with a normalized path. `declared` is its key as the trigger states it. */
type ProtectedPath = Route & { declared: RouteKey };

function claimOf(trigger: Stored<HttpTrigger>, ref: Ref) {
  const listed = methodsOf(trigger);
  const precedence = new Map(
    (listed.length > 0 ? listed : HTTP_METHODS).map((method) => [method, ANY_PRECEDENCE]),
  );
  return { trigger: ref, keepPrefix: false, precedence, targets: [{ fn: ref, weight: 1 }] };
}

/** Returns the trigger's key with a normalized path. An invalid template protects all paths that begin as it does. */
function normalizedKey(
  { spec }: HttpTrigger,
  previous?: RouteKey,
): (RouteKey & { declared: RouteKey }) | undefined {
  const { host, prefix } = spec;
  const path = prefix || (spec.relativeurl ?? "");
  const parsed = parseRouteKey(
    { host, [prefix ? "prefix" : "relativeurl"]: normalizeTemplate(path) },
    previous,
  );
  if (parsed.ok) return { ...parsed.value, declared: { ...parsed.value, path } };
  const stem = path.slice(0, path.lastIndexOf("/", path.search(/[{}]/)) + 1);
  return normalizedKey({ spec: { ...spec, prefix: stem || "/" } });
}

function normalizeTemplate(path: string): string {
  try {
    return isTemplate(path) ? rewriteTemplate(path, normalize) : normalize(path);
  } catch (error) {
    if (!(error instanceof TemplateError)) throw error;
    return path;
  }
}

/** Returns a path as the most lenient server reads it: percent-decoded, and without `;` parameters, repeated slashes, backslashes and upper case. */
function normalize(path: string): string {
  return (path.includes("%") ? unescape(path) : path)
    .replace(/;[^/\\]*/g, "")
    .replace(/[/\\]{2,}|\\/g, "/")
    .toLowerCase();
}
