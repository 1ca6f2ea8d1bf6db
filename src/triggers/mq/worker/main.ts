/** The thread that holds one tenant's connections to brokers. See ../threads.ts. */
import { getHeapStatistics } from "node:v8";
import { parentPort } from "node:worker_threads";
import { formatBytes, MIB } from "../../../base/streams.ts";
import { linkedAbortController, SECOND } from "../../../base/time.ts";
import type {
  FromThread,
  Opening,
  Permitted,
  Receiver,
  Settlement,
  Subscription,
  ToThread,
} from "./protocol.ts";
import { explain } from "./errors.ts";
import { correctServerNames } from "./server-names.ts";
import { guardSockets, withSockets, type Permit } from "./sockets.ts";

/** Buffers lie outside the heap, and so outside its limit. */
const MOST_BUFFERED = 256 * MIB;

async function consume(subscription: Subscription, receiver: Receiver): Promise<void> {
  if (subscription.type === "kafka")
    await (await import("./kafka/consumer.ts")).consumeKafka(subscription, receiver);
  else await (await import("./nats/consumer.ts")).consumeNats(subscription, receiver);
}

function open({ subscription, port }: Opening): void {
  const [stop, overdue] = [linkedAbortController(), linkedAbortController()];
  const waiting = new Map<number, (settlement: Settlement) => void>();
  const dialling = new Map<number, (outcome: Permitted) => void>();
  const send = (event: FromThread) => port.postMessage(event);
  let lastId = 0;

  port.on("message", (event: ToThread) => {
    if (event.type === "stop") return stop.abort();
    if (event.type === "overdue") return overdue.abort();
    if (event.type === "permit") dialling.get(event.id)?.(event.outcome);
    else waiting.get(event.id)?.(event.settlement);
    for (const each of [dialling, waiting]) each.delete(event.id);
  });
  const permit: Permit = (dial) =>
    new Promise((resolve) => {
      dialling.set(++lastId, resolve);
      send({ type: "dial", id: lastId, dial });
    });
  const receiver: Receiver = {
    signal: stop.signal,
    overdue: overdue.signal,
    report: (trouble) => send({ type: "report", trouble }),
    handle: (message) =>
      new Promise((resolve) => {
        waiting.set(++lastId, resolve);
        // A view would take along all of the buffer that it was cut from.
        send({ type: "message", id: lastId, message: { ...message, body: new Uint8Array(message.body) } });
      }),
    answerRefused: (position) =>
      new Promise((resolve) => {
        waiting.set(++lastId, (settlement) => resolve(settlement.settled ? settlement.reply : undefined));
        send({ type: "answerRefused", id: lastId, position });
      }),
    acknowledged: (messageId) => send({ type: "acknowledged", messageId }),
    lag: (partition, messages) => send({ type: "lag", partition, messages }),
  };
  void withSockets(permit, () => consume(subscription, receiver))
    .then(
      () => send({ type: "end" }),
      (error: unknown) => send({ type: "end", failure: explain(error) }),
    )
    .finally(() => stop.abort());
}

guardSockets();
correctServerNames();
parentPort?.on("message", open);

setInterval(() => {
  if (getHeapStatistics().external_memory > MOST_BUFFERED)
    throw new Error(`it held more than ${formatBytes(MOST_BUFFERED)} that they had sent`);
}, SECOND / 10);
