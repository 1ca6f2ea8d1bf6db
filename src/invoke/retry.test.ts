import { expect, test } from "vitest";
import { COMPONENT_HEADER } from "../api/protocol.ts";
import type { InvokeOutcome } from "./request.ts";
import { decideRetry, NO_FAILURES, runAttempts, type RetryPolicy } from "./retry.ts";

const response = (status: number, headers = {}): InvokeOutcome => ({
  result: "completed",
  status,
  headers,
  body: Buffer.alloc(0),
});
const [ok, failed] = [response(204), response(500)];
const podDied = response(500, { [COMPONENT_HEADER]: "function" });
const notDelivered: InvokeOutcome = { result: "notDelivered", cause: "connection refused" };
const unknown: InvokeOutcome = { result: "unknown", cause: "socket hang up" };

const ONCE: RetryPolicy = { retryUntilDelivered: false };
const UNTIL_DELIVERED: RetryPolicy = { retryUntilDelivered: true };
const retrying = (max: number, more = {}): RetryPolicy => ({
  retryUntilDelivered: true,
  retries: { max, onErrorStatus: true, backoff: { initialMs: 1000, maxMs: 5000 }, ...more },
});

test.each<[string, RetryPolicy, InvokeOutcome[], (number | "stop")[]]>([
  ["a success is final", retrying(5), [ok], ["stop"]],
  ["a single attempt is not repeated, even if it was not delivered", ONCE, [notDelivered], ["stop"]],
  [
    "a request that is not delivered is sent again without limit",
    UNTIL_DELIVERED,
    Array<InvokeOutcome>(9).fill(notDelivered),
    [100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000],
  ],
  ["without retries, an unknown outcome is final", UNTIL_DELIVERED, [unknown], ["stop"]],
  ["without retries, an error status is final", UNTIL_DELIVERED, [failed], ["stop"]],
  [
    "the delay doubles up to its maximum",
    retrying(4),
    Array<InvokeOutcome>(5).fill(failed),
    [1000, 2000, 4000, 5000, "stop"],
  ],
  [
    "a request that is not delivered uses no retry, and its delay restarts after an attempt",
    retrying(1),
    [notDelivered, notDelivered, failed, notDelivered, failed],
    [100, 200, 1000, 100, "stop"],
  ],
  [
    "without onErrorStatus, any response is final",
    retrying(5, { onErrorStatus: false }),
    [unknown, podDied],
    [1000, "stop"],
  ],
  [
    "a failed router or pod uses the infrastructure retries first",
    retrying(1, { maxInfra: 2 }),
    [unknown, podDied, failed, failed],
    [1000, 2000, 4000, "stop"],
  ],
  [
    "a failed router or pod then uses the other retries",
    retrying(1, { maxInfra: 1 }),
    [unknown, unknown, unknown],
    [1000, 2000, "stop"],
  ],
  ["the function's own error uses no infrastructure retry", retrying(0, { maxInfra: 2 }), [failed], ["stop"]],
])("%s", (_, policy, outcomes, expected) => {
  let state = NO_FAILURES;
  const decisions = outcomes.map((outcome) => {
    const decision = decideRetry(policy, state, outcome);
    if (decision.action === "stop") return "stop";
    state = decision.state;
    return decision.delayMs;
  });
  expect(decisions).toEqual(expected);
});

test.each([
  ["a success", ok, 1, { wasStopped: false, reported: [ok] }],
  ["a failure with no retry left", failed, 0, { wasStopped: false, reported: [failed] }],
  ["a failure with a retry left", failed, 1, { wasStopped: true, reported: [failed] }],
  ["an unknown outcome", unknown, 0, { wasStopped: true, reported: [] }],
])("a stop during an attempt that ends in %s", async (_, outcome, maxRetries, { wasStopped, reported }) => {
  const [stop, seen] = [new AbortController(), [] as InvokeOutcome[]];
  const result = await runAttempts(() => (stop.abort(), Promise.resolve(outcome)), {
    policy: retrying(maxRetries),
    stopSignal: stop.signal,
    onOutcome: (each) => seen.push(each),
  });
  expect(result).toEqual({ outcome, wasStopped });
  expect(seen).toEqual(reported);
});
