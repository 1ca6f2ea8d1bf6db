/** The entry point of the worker thread that holds one tenant's broker connections. See ../worker-pool.ts. */

import { getHeapStatistics } from "node:v8";
import { parentPort } from "node:worker_threads";
import { formatBytes, MIB } from "../../../base/streams.ts";
import { linkedAbortController, SECOND } from "../../../base/time.ts";
import type {
  FromWorker,
  SubscribeMessage,
  DialDecision,
  ConsumerContext,
  AckDecision,
  QueueSubscription,
  ToWorker,
} from "./protocol.ts";
import { describeError } from "./errors.ts";
import { correctServerNames } from "./server-names.ts";
import { guardSockets, withSockets, type DialAuthorizer } from "./sockets.ts";

/** Buffers are outside the heap, so the thread's heap limit does not cover them. */
const MAX_BUFFER_BYTES = 256 * MIB;

async function consume(subscription: QueueSubscription, context: ConsumerContext): Promise<void> {
  if (subscription.type === "kafka")
    await (await import("./kafka/consumer.ts")).consumeKafka(subscription, context);
  else await (await import("./nats/consumer.ts")).consumeNats(subscription, context);
}

function subscribe({ subscription, port }: SubscribeMessage): void {
  const [stop, forceStop] = [linkedAbortController(), linkedAbortController()];
  const pendingAcks = new Map<number, (decision: AckDecision) => void>();
  const pendingDials = new Map<number, (outcome: DialDecision) => void>();
  const send = (event: FromWorker) => port.postMessage(event);
  let lastId = 0;

  port.on("message", (event: ToWorker) => {
    if (event.type === "stop") return stop.abort();
    if (event.type === "forceStop") return forceStop.abort();
    if (event.type === "permit") pendingDials.get(event.id)?.(event.outcome);
    else pendingAcks.get(event.id)?.(event.decision);
    for (const each of [pendingDials, pendingAcks]) each.delete(event.id);
  });
  /** Sends a request to the main thread, and resolves with its reply. */
  const request = <T>(pending: Map<number, (reply: T) => void>, toEvent: (id: number) => FromWorker) =>
    new Promise<T>((resolve) => {
      pending.set(++lastId, resolve);
      send(toEvent(lastId));
    });
  const permit: DialAuthorizer = (dial) => request(pendingDials, (id) => ({ type: "dial", id, dial }));
  const context: ConsumerContext = {
    signal: stop.signal,
    forceStop: forceStop.signal,
    report: (problem) => send({ type: "report", problem }),
    handle(original) {
      // The body is copied, because posting a view would copy the whole buffer behind it.
      const message = { ...original, body: new Uint8Array(original.body) };
      return request(pendingAcks, (id) => ({ type: "message", id, message }));
    },
    async responseTooLarge(position) {
      const decision = await request(pendingAcks, (id) => ({ type: "responseTooLarge", id, position }));
      return decision.ack ? decision.reply : undefined;
    },
    acknowledged: (messageId) => send({ type: "acknowledged", messageId }),
    lag: (partition, messages) => send({ type: "lag", partition, messages }),
  };
  void withSockets(permit, () => consume(subscription, context))
    .then(
      () => send({ type: "end" }),
      (error: unknown) => send({ type: "end", failure: describeError(error) }),
    )
    .finally(() => stop.abort());
}

guardSockets();
correctServerNames();
parentPort?.on("message", subscribe);

setInterval(() => {
  if (getHeapStatistics().external_memory > MAX_BUFFER_BYTES)
    throw new Error(`it held more than ${formatBytes(MAX_BUFFER_BYTES)} of data from the brokers`);
}, SECOND / 10);
