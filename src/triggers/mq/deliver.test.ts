import { beforeEach, expect, test, vi } from "vitest";
import type { QueueTrigger } from "../../api/kinds.ts";
import { COMPONENT_HEADER } from "../../api/protocol.ts";
import { silentLogger } from "../../base/log.ts";
import type { InvokeOutcome } from "../../invoke/request.ts";
import { runAttempts, type RetryOptions } from "../../invoke/retry.ts";
import { messageHandlers } from "./deliver.ts";

const pauses = vi.hoisted((): number[] => []);
vi.mock("node:timers/promises", () => ({ setTimeout: (ms: number) => Promise.resolve(pauses.push(ms)) }));
beforeEach(() => void (pauses.length = 0));

const response = (status: number, headers = {}): InvokeOutcome => ({
  result: "completed",
  status,
  headers,
  body: Buffer.from(""),
});
const routerDied: InvokeOutcome = { result: "unknown", cause: "socket hang up" };
const podDied = response(500, { [COMPONENT_HEADER]: "function" });

/**
 * Handles one message, whose attempts have these outcomes. With `stopping`, the subscription ends during the
 * last call.
 */
async function handleMessage(
  outcomes: InvokeOutcome[],
  spec: Partial<QueueTrigger["spec"]>,
  stopping = false,
) {
  const [left, stop] = [[...outcomes], new AbortController()];
  const { signal } = stop;
  const attempt = () => {
    if (stopping && left.length === 1) stop.abort();
    return Promise.resolve(left.shift()!);
  };
  const invoke = (_: unknown, options: RetryOptions) => runAttempts(attempt, options);
  const trigger = {
    metadata: { name: "t", uid: "", resourceVersion: "" },
    spec: { topic: "in", errorTopic: "errors", ...spec },
  };
  const run = {
    trigger,
    target: { namespace: "n", name: "f" },
    log: silentLogger,
    signal,
    report() {},
    recordDelivery() {},
    recordOutcome() {},
  };
  const message = { id: "", position: "0/0", headers: [], body: Buffer.from("") };
  const decision = await messageHandlers({ invoke }, run).handleMessage(message, {
    stopSignal: signal,
    cancelSignal: signal,
  });
  expect(left).toEqual([]);
  return decision.ack ? (decision.reply?.body.toString() ?? "done") : "not acknowledged";
}

test.each<[string, InvokeOutcome[], number, string]>([
  ["any 2xx is a success", [response(204)], 0, "done"],
  ["a failure is final without retries", [response(500)], 0, "request returned failure: 500"],
  ["a killed router or pod costs no retry", [routerDied, podDied, response(500), response(200)], 1, "done"],
  [
    "a message that always kills its pod is given up",
    [podDied, podDied, podDied],
    0,
    "request returned failure: 500",
  ],
  [
    "a message that never gets a complete response is given up",
    [routerDied, routerDied, routerDied],
    0,
    "request exceed retries: 0",
  ],
])("%s", async (_, outcomes, maxRetries, expected) => {
  expect(await handleMessage(outcomes, { maxRetries })).toBe(expected);
});

test("a stop acknowledges a message that succeeded, and leaves the others for redelivery", async () => {
  expect(await handleMessage([response(200)], {}, true)).toBe("done");
  expect(await handleMessage([response(500)], { maxRetries: 1 }, true)).toBe("not acknowledged");
  expect(await handleMessage([routerDied, routerDied, routerDied], {}, true)).toBe("not acknowledged");
});

test("a response that is too large is not retried, and a large error response is an ordinary failure", async () => {
  const large = (status: number) => ({ ...response(status), isTruncated: true });
  expect(await handleMessage([large(200)], { respTopic: "out", maxRetries: 5 })).toBe(
    "request succeeded, but its response is larger than 1000000 bytes",
  );
  expect(await handleMessage([large(500)], { respTopic: "out" })).toBe("request returned failure: 500");
  expect(await handleMessage([large(200)], {})).toBe("done");
});

test("the pauses between attempts double from a second to half a minute", async () => {
  await handleMessage(Array<InvokeOutcome>(8).fill(response(500)), { maxRetries: 7 });
  const deviations = [1, 2, 4, 8, 16, 30, 30].map((seconds, i) => Math.abs(pauses[i]! / 1000 / seconds - 1));
  expect(Math.max(...deviations)).toBeLessThanOrEqual(0.25);
});
