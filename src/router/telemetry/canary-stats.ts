/**
 * Counts the requests and failures of each function of a weighted route. The canary controller reads the
 * counts.
 */

import type { RequestCounts, CanaryStats } from "../../api/protocol.ts";
import { onResponseClosed } from "../../base/http-server.ts";
import { hashObject } from "../../base/data.ts";
import type { RequestContext } from "../server/request-context.ts";
import type { Route } from "../routing/route.ts";

/**
 * Returns a route's counters. It keeps `before` while the weights are unchanged. A route with one function
 * has none.
 */
export function canaryStatsFor(
  { targets }: Pick<Route, "targets">,
  before: CanaryStats | undefined,
): CanaryStats | undefined {
  if (targets.length < 2) return undefined;
  const weights = Object.fromEntries(targets.map(({ fn, weight }) => [fn.name, weight]));
  if (before && hashObject(before.weights) === hashObject(weights)) return before;
  return {
    weights,
    counts: Object.fromEntries(targets.map(({ fn }) => [fn.name, { calls: 0, failures: 0 }])),
  };
}

/**
 * Counts the request when it ends, unless the client left before the response or the tenant was over its
 * budget.
 */
export function countOnClose(context: RequestContext, counts: RequestCounts): void {
  const { response } = context;
  onResponseClosed(response, () => {
    if (context.failedWith === "budget_exceeded" || !response.headersSent) return;
    counts.calls++;
    if (context.failedWith || response.statusCode >= 400) counts.failures++;
  });
}
