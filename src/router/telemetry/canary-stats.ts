import type { Count, Tally } from "../../api/protocol.ts";
import { whenOver } from "../../base/http-server.ts";
import { fingerprint } from "../../base/data.ts";
import type { Caller } from "../server/errors.ts";
import type { Route } from "../routing/route.ts";

/** What canaries judge by. It goes on from `before` for as long as the weights stay, and a lone target needs none. */
export function tallyFor({ targets }: Pick<Route, "targets">, before: Tally | undefined): Tally | undefined {
  if (targets.length < 2) return undefined;
  const weights = Object.fromEntries(targets.map(({ fn, weight }) => [fn.name, weight]));
  if (before && fingerprint(before.weights) === fingerprint(weights)) return before;
  return {
    weights,
    counts: Object.fromEntries(targets.map(({ fn }) => [fn.name, { calls: 0, failures: 0 }])),
  };
}

/** A caller who left before the answer, or whom the tenant's budget turned away, says nothing of the function. */
export function countWhenOver(caller: Caller, count: Count): void {
  const { response } = caller;
  whenOver(response, () => {
    if (caller.failedWith === "budget_exceeded" || !response.headersSent) return;
    count.calls++;
    if (caller.failedWith || response.statusCode >= 400) count.failures++;
  });
}
