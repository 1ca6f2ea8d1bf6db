import { expect, test } from "vitest";
import type { QueueTrigger } from "../../api/kinds.ts";
import { COMPONENT_HEADER } from "../../api/protocol.ts";
import { silentLogger } from "../../base/log.ts";
import type { Outcome } from "../invoker.ts";
import { settler } from "./settle.ts";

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
  const message = { position: "0/0", headers: [], body: Buffer.from("") };
  const settlement = await settler({ deliver }, job)(message, { until: signal, signal });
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
