import {
  AckPolicy,
  DeliverPolicy,
  JetStreamApiCodes,
  JetStreamApiError,
  jetstreamManager,
  type ConsumerConfig,
  type ConsumerInfo,
  type JetStreamClient,
  type JetStreamManager,
  type JsMsg,
} from "@nats-io/jetstream";
import { headers, millis, nanos, type NatsConnection } from "@nats-io/transport-node";
import { messageOf } from "../../../../base/errors.ts";
import { linkedAbortController, SECOND, sleepOrAbort, whenAborted } from "../../../../base/time.ts";
import {
  LAG_INTERVAL_MS,
  type Header,
  type NatsSubscription,
  type Receiver,
  type Reply,
} from "../protocol.ts";
import { dial } from "./connect.ts";
import { persistently } from "../replies.ts";

/** How soon a message comes again when we have been killed. During a call, we keep asking for more time. */
const ACK_WAIT_MS = 10 * SECOND;

const PULL_MS = 10 * SECOND;

/** JetStream's codes for a message over the stream's `max_msg_size`, and for headers over 64 KiB. */
const TOO_LARGE = [10054, 10097];

export async function consumeNats(subscription: NatsSubscription, receiver: Receiver): Promise<void> {
  const connecting = dial(subscription);
  const connection = await Promise.race([connecting, whenAborted(receiver.signal)]);
  if (!connection) return void connecting.then((late) => late.close()).catch(() => undefined);

  const over = linkedAbortController(receiver.signal);
  const settling = new Set<Promise<void>>();
  const lost = connection.closed().then((error) => {
    throw error ?? new Error("The server has closed the connection.");
  });
  try {
    const following = follow(connection, subscription, { ...receiver, signal: over.signal }, settling);
    await Promise.race([following, lost, whenAborted(over.signal)]);
    await Promise.race([Promise.allSettled(settling), lost, whenAborted(receiver.overdue)]);
  } finally {
    over.abort();
    await Promise.race([connection.flush().catch(() => undefined), sleepOrAbort(SECOND)]);
    await Promise.race([connection.close(), sleepOrAbort(SECOND)]);
  }
}

/** It asks for a message only when the function could take one, so none waits here. */
async function follow(
  connection: NatsConnection,
  subscription: NatsSubscription,
  receiver: Receiver,
  settling: Set<Promise<void>>,
): Promise<void> {
  const manager = await jetstreamManager(connection, { checkAPI: false });
  const client = manager.jetstream();
  const info = await ensureConsumer(manager, subscription);
  const consumer = client.consumers.getConsumerFromInfo(info);
  const publish = persistently({ publish: (reply) => publishTo(client, reply), isTooLarge }, receiver);
  const ackWaitMs = millis(info.config.ack_wait ?? nanos(ACK_WAIT_MS));
  receiver.report();

  /** How many messages the server has yet to hand out, by its latest word. */
  let pending = info.num_pending;
  const reportLag = () => receiver.lag(0, pending + settling.size);

  /** Messages bring that figure, but none comes while the function is stuck. */
  async function pollLag(): Promise<void> {
    while (!receiver.signal.aborted) {
      if (pending + settling.size > 0)
        pending = (await consumer.info().catch(() => undefined))?.num_pending ?? pending;
      reportLag();
      await sleepOrAbort(LAG_INTERVAL_MS, receiver.signal);
    }
  }

  async function settle(message: JsMsg): Promise<void> {
    const reminder = setInterval(
      () => connection.isClosed() || message.working(),
      Math.max(ackWaitMs / 3, 100),
    );
    try {
      const position = `${info.stream_name}/${message.seq}`;
      const id = `${position} ${message.info.timestampNanos}`;
      const settlement = await receiver.handle({
        id,
        position,
        headers: headersOf(message),
        body: message.data,
      });
      if (!settlement.settled || (settlement.reply && !(await publish(settlement.reply, position))))
        return message.nak();
      await message.ackAck();
      receiver.acknowledged(id);
    } finally {
      clearInterval(reminder);
    }
  }

  async function pull(): Promise<void> {
    while (!receiver.signal.aborted) {
      const message = await consumer.next({ expires: PULL_MS });
      if (!message) continue;
      const work = settle(message).finally(() => settling.delete(work));
      settling.add(work);
      pending = message.info.pending;
      reportLag();
      await work;
      reportLag();
    }
  }
  await Promise.all([pollLag(), ...Array.from({ length: subscription.concurrency }, pull)]);
}

async function ensureConsumer(
  manager: JetStreamManager,
  subscription: NatsSubscription,
): Promise<ConsumerInfo> {
  const { topic, group, since, concurrency, isNamed } = subscription;
  const stream =
    subscription.stream ??
    (await manager.streams.find(topic).catch((cause: unknown) => {
      throw new Error(
        `Cannot find a stream that holds ${topic}. Create one, or name it in metadata.stream.`,
        { cause },
      );
    }));
  const found = await manager.consumers.info(stream, group).catch((cause: unknown) => {
    if (cause instanceof JetStreamApiError && cause.code === JetStreamApiCodes.ConsumerNotFound)
      return undefined;
    throw new Error(`Cannot read consumer ${group} of stream ${stream}.`, { cause });
  });

  const add = (start: Partial<ConsumerConfig>) =>
    manager.consumers.add(stream, {
      durable_name: group,
      filter_subject: topic,
      max_ack_pending: concurrency,
      ack_policy: AckPolicy.Explicit,
      ack_wait: nanos(ACK_WAIT_MS),
      ...start,
    });
  if (!found && since === 0) return add({ deliver_policy: DeliverPolicy.All });
  if (!found)
    return add({ deliver_policy: DeliverPolicy.StartTime, opt_start_time: new Date(since).toISOString() });

  const { config } = found;
  if (config.deliver_subject || config.ack_policy !== AckPolicy.Explicit)
    throw new Error(
      `Consumer ${group} could lose messages. Name a pull consumer with explicit acknowledgement.`,
    );
  if (isNamed) return found;
  if (config.filter_subject !== topic) {
    // NATS 2.9 accepts a new filter for a consumer, and then delivers nothing under it.
    const { stream_seq: done } = found.num_ack_pending === 0 ? found.delivered : found.ack_floor;
    await manager.consumers.delete(stream, group);
    return add({ deliver_policy: DeliverPolicy.StartSequence, opt_start_seq: done + 1 });
  }
  if (config.max_ack_pending === concurrency) return found;
  return manager.consumers.update(stream, group, { max_ack_pending: concurrency });
}

function headersOf(message: JsMsg): Header[] {
  return [...(message.headers ?? [])].flatMap(([name, values]) =>
    values.map((value): Header => [name, Buffer.from(value).toString("latin1")]),
  );
}

async function publishTo(client: JetStreamClient, reply: Reply): Promise<void> {
  const all = headers();
  // The server obeys these. A function that echoes `Nats-Msg-Id` would have its answer dropped as a duplicate.
  for (const [name, value] of reply.headers)
    if (!name.startsWith("Nats-")) all.append(name, Buffer.from(value, "latin1").toString());
  await client.publish(reply.topic, reply.body, { headers: all }).catch((error: unknown) => {
    const isUnheard = error instanceof Error && error.name === "JetStreamNotEnabled";
    throw isUnheard ? new Error("No stream holds that subject. Add it to one.") : error;
  });
}

/** For the stream, or for the server's `max_payload`, which the client checks by itself. */
function isTooLarge(error: unknown): boolean {
  if (error instanceof JetStreamApiError) return TOO_LARGE.includes(error.code);
  return messageOf(error).includes("max_payload");
}
