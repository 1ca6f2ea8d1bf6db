/**
 * Counts the requests and failures of each function of a weighted route, and of each version of a weighted
 * alias. The canary controller reads the counts.
 */

import type { RequestCounts, CanaryStats } from "../../api/protocol.ts";
import { onResponseClosed } from "../../base/http-server.ts";
import { hashObject } from "../../base/data.ts";
import type { RequestContext } from "../server/request-context.ts";

/** Returns the counters for a split, or `undefined` for a single name. It keeps `before` while the weights are unchanged. */
export function canaryStatsFor(
  weights: CanaryStats["weights"],
  before?: CanaryStats,
): CanaryStats | undefined {
  const names = Object.keys(weights);
  if (names.length < 2) return undefined;
  if (before && hashObject(before.weights) === hashObject(weights)) return before;
  return {
    weights,
    counts: Object.fromEntries(names.map((name) => [name, { calls: 0, failures: 0 }])),
  };
}

/**
 * Counts the request when it ends, unless the client left before the response or the tenant was over its
 * budget.
 */
export function countOnClose(context: RequestContext, counts: RequestCounts, version?: string): void {
  const { response } = context;
  onResponseClosed(response, () => {
    if (context.failedWith === "budget_exceeded" || !response.headersSent) return;
    // The request has followed its alias to another version.
    if (version && version !== context.version) return;
    counts.calls++;
    if (context.failedWith || response.statusCode >= 400) counts.failures++;
  });
}
