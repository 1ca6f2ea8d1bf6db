/**
 * Defines the `Location` of an async call: the path that accepted it, with a query that has the call's method and id.
 * The router looks up the route by that method, so the route's protection applies to the call's state as well.
 */

export const STATUS_QUERY = "?cladding-invocation=";

export function statusQueryIn(query: string): { method: string; id: string } | undefined {
  if (!query.startsWith(STATUS_QUERY)) return undefined;
  const [, method, id] = /^([A-Z]+)\.([0-9a-f]{32})$/.exec(query.slice(STATUS_QUERY.length)) ?? [];
  return method && id ? { method, id } : undefined;
}
