import type { RequestCounts, CanaryStats } from "../../api/protocol.ts";
import { onResponseClosed } from "../../base/http-server.ts";
import { hashObject } from "../../base/data.ts";
import type { Caller } from "../server/errors.ts";
import type { Route } from "../routing/route.ts";

/** What canaries judge by. It goes on from `before` for as long as the weights stay, and a lone target needs none. */
export function tallyFor(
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

/** A caller who left before the answer, or whom the tenant's budget turned away, says nothing of the function. */
export function countWhenOver(caller: Caller, count: RequestCounts): void {
  const { response } = caller;
  onResponseClosed(response, () => {
    if (caller.failedWith === "budget_exceeded" || !response.headersSent) return;
    count.calls++;
    if (caller.failedWith || response.statusCode >= 400) count.failures++;
  });
}
