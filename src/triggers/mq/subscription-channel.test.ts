import { expect, test } from "vitest";
import { MINUTE, whenAborted } from "../../base/time.ts";
import { BrokerNotAllowed } from "./destinations.ts";
import { SubscriptionChannel, type Subscriber } from "./subscription-channel.ts";
import type { FromWorker, SubscribeMessage, QueueSubscription, ToWorker } from "./worker/protocol.ts";

const MESSAGE: FromWorker = {
  type: "message",
  id: 1,
  message: { id: "m", position: "0/0", headers: [], body: new Uint8Array() },
};
const DIAL: FromWorker = { type: "dial", id: 1, dial: { host: "broker", port: 9092, addresses: [] } };
const END: FromWorker = { type: "end" };

interface Scenario {
  /** What the fake worker sends at the start, and after each event from the main thread. */
  worker: Partial<Record<ToWorker["type"] | "start", FromWorker>>;
  /** The grace periods that expire. The others outlast the test. */
  expires?: ("invocationsMs" | "acksMs" | "closeMs")[];
  /** Whether the function runs until its invocation is cancelled. */
  hangs?: boolean;
}

/** Runs a subscription that is stopped when its first message arrives, and returns what happened in order. */
async function eventsOf({ worker, expires = [], hangs }: Scenario): Promise<string[]> {
  const [events, stop, terminated] = [[] as string[], new AbortController(), new AbortController()];
  const postMessage = ({ port }: SubscribeMessage) => {
    port.on("message", ({ type }: ToWorker) => {
      // The main thread also sends forceStop to a consumer that has ended, which ignores it.
      if (type !== "forceStop" || expires.includes("acksMs")) events.push(type);
      if (worker[type]) port.postMessage(worker[type]);
    });
    port.postMessage(worker.start);
  };
  const subscriber = {
    signal: stop.signal,
    permit: () => Promise.reject(new BrokerNotAllowed("not allowed")),
    async handleMessage(_, { stopSignal, cancelSignal }) {
      stop.abort();
      await whenAborted(hangs ? cancelSignal : stopSignal);
      await new Promise(setImmediate);
      return { ack: true };
    },
  } satisfies Partial<Subscriber> as unknown as Subscriber;
  const grace = { invocationsMs: 10 * MINUTE, acksMs: 10 * MINUTE, closeMs: 10 * MINUTE };
  for (const name of expires) grace[name] = 50;
  const handle = {
    thread: { postMessage },
    terminated: terminated.signal,
    terminate: (reason: string) => terminated.abort(reason),
  };
  const result = await new SubscriptionChannel(handle, subscriber, grace).run({} as QueueSubscription).then(
    () => "stopped",
    (error: Error) => error.message,
  );
  return [...events, result];
}

test.each<[string, Scenario, unknown[]]>([
  [
    "a stop waits for the invocation in flight",
    { worker: { start: MESSAGE, ackDecision: END } },
    ["stop", "ackDecision", "stopped"],
  ],
  [
    "an invocation that outlasts its grace period is cancelled",
    { worker: { start: MESSAGE, ackDecision: END }, hangs: true, expires: ["invocationsMs"] },
    ["stop", "ackDecision", "stopped"],
  ],
  [
    "a consumer that waits too long for the broker is told to close",
    { worker: { start: MESSAGE, forceStop: END }, expires: ["acksMs"] },
    ["stop", "ackDecision", "forceStop", "stopped"],
  ],
  [
    "a consumer that does not close has its thread terminated",
    { worker: { start: MESSAGE }, expires: ["acksMs", "closeMs"] },
    ["stop", "ackDecision", "forceStop", expect.stringContaining("kept it from closing")],
  ],
])("%s", async (_, scenario, expected) => {
  expect(await eventsOf(scenario)).toEqual(expected);
});

test.each<[string, Scenario["worker"], string]>([
  ["the consumer's failure", { start: { type: "end", failure: "no such topic" } }, "no such topic"],
  [
    "a rejected address, and not the failure that it causes",
    { start: DIAL, permit: { type: "end", failure: "closed" } },
    "not allowed",
  ],
])("a subscription fails with %s", async (_, worker, message) => {
  expect((await eventsOf({ worker })).at(-1)).toBe(message);
});
