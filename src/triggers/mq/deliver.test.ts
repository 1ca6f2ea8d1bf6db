import { beforeEach, expect, test, vi } from "vitest";
import type { QueueTrigger } from "../../api/kinds.ts";
import { COMPONENT_HEADER } from "../../api/protocol.ts";
import { silentLogger } from "../../base/log.ts";
import type { Outcome } from "../../invoke/client.ts";
import { settler } from "./deliver.ts";

const pauses = vi.hoisted((): number[] => []);
vi.mock("node:timers/promises", () => ({ setTimeout: (ms: number) => Promise.resolve(pauses.push(ms)) }));
beforeEach(() => void (pauses.length = 0));

const answer = (status: number, headers = {}): Outcome => ({
  result: "answered",
  status,
  headers,
  body: Buffer.from(""),
});
const routerDied: Outcome = { result: "broken", cause: "socket hang up" };
const podDied = answer(500, { [COMPONENT_HEADER]: "function" });

/** Gives the outcomes in turn. With `stopping`, the subscription ends during the last call. */
async function settle(outcomes: Outcome[], spec: Partial<QueueTrigger["spec"]>, stopping = false) {
  const [left, stop] = [[...outcomes], new AbortController()];
  const { signal } = stop;
  const deliver = () => {
    if (stopping && left.length === 1) stop.abort();
    return Promise.resolve(left.shift()!);
  };
  const trigger = {
    metadata: { name: "t", uid: "", resourceVersion: "" },
    spec: { topic: "in", errorTopic: "errors", ...spec },
  };
  const job = {
    trigger,
    fn: { namespace: "n", name: "f" },
    log: silentLogger,
    signal,
    report() {},
    note() {},
  };
  const message = { id: "", position: "0/0", headers: [], body: Buffer.from("") };
  const settlement = await settler({ deliver }, job).settle(message, { until: signal, signal });
  expect(left).toEqual([]);
  return settlement.settled ? (settlement.reply?.body.toString() ?? "done") : "unsettled";
}

test.each<[string, Outcome[], number, string]>([
  ["any 2xx is a success", [answer(204)], 0, "done"],
  ["a failure is final without retries", [answer(500)], 0, "request returned failure: 500"],
  ["a killed router or pod costs no retry", [routerDied, podDied, answer(500), answer(200)], 1, "done"],
  [
    "a message that always kills its pod is given up",
    [podDied, podDied, podDied],
    0,
    "request returned failure: 500",
  ],
  [
    "so is one that never gets a whole answer",
    [routerDied, routerDied, routerDied],
    0,
    "request exceed retries: 0",
  ],
])("%s", async (_, outcomes, maxRetries, expected) => {
  expect(await settle(outcomes, { maxRetries })).toBe(expected);
});

test("stopping settles an answered call, and never gives a message up", async () => {
  expect(await settle([answer(200)], {}, true)).toBe("done");
  expect(await settle([answer(500)], { maxRetries: 1 }, true)).toBe("unsettled");
  expect(await settle([routerDied, routerDied, routerDied], {}, true)).toBe("unsettled");
});

test("an answer that is too large is not asked for again, and a large failure is one like any other", async () => {
  const large = (status: number) => ({ ...answer(status), isTruncated: true });
  expect(await settle([large(200)], { respTopic: "out", maxRetries: 5 })).toBe(
    "request succeeded, but its response is larger than 1000000 bytes",
  );
  expect(await settle([large(500)], { respTopic: "out" })).toBe("request returned failure: 500");
  expect(await settle([large(200)], {})).toBe("done");
});

test("the pauses between attempts double from a second to half a minute", async () => {
  await settle(Array<Outcome>(8).fill(answer(500)), { maxRetries: 7 });
  const deviations = [1, 2, 4, 8, 16, 30, 30].map((seconds, i) => Math.abs(pauses[i]! / 1000 / seconds - 1));
  expect(Math.max(...deviations)).toBeLessThanOrEqual(0.25);
});
