/** Consumes a NATS JetStream subject with a durable pull consumer. */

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
import { silentLogger } from "../../../../base/log.ts";
import { periodic } from "../../../../base/periodic.ts";
import { linkedAbortController, SECOND, sleepOrAbort, whenAborted } from "../../../../base/time.ts";
import {
  LAG_INTERVAL_MS,
  type Header,
  type NatsSubscription,
  type ConsumerContext,
  type Reply,
} from "../protocol.ts";
import { dialNats } from "./connect.ts";
import { publisherWithRetry } from "../replies.ts";

/**
 * How soon the server redelivers a message if this process is killed. The time is extended while an
 * invocation runs.
 */
const ACK_WAIT_MS = 10 * SECOND;

const PULL_MS = 10 * SECOND;

/** JetStream's error codes for a message over the stream's `max_msg_size`, and for headers over 64 KiB. */
const TOO_LARGE = [10054, 10097];

export async function consumeNats(subscription: NatsSubscription, context: ConsumerContext): Promise<void> {
  const connecting = dialNats(subscription);
  const connection = await Promise.race([connecting, whenAborted(context.signal)]);
  if (!connection) return void connecting.then((late) => late.close()).catch(() => undefined);

  const stopping = linkedAbortController(context.signal);
  const inFlight = new Set<Promise<void>>();
  const connectionLost = connection.closed().then((error) => {
    throw error ?? new Error("The server has closed the connection.");
  });
  try {
    const pulling = pullMessages(connection, subscription, { ...context, signal: stopping.signal }, inFlight);
    await Promise.race([pulling, connectionLost, whenAborted(stopping.signal)]);
    await Promise.race([Promise.allSettled(inFlight), connectionLost, whenAborted(context.forceStop)]);
  } finally {
    stopping.abort();
    await Promise.race([connection.flush().catch(() => undefined), sleepOrAbort(SECOND)]);
    await Promise.race([connection.close(), sleepOrAbort(SECOND)]);
  }
}

/**
 * Pulls and delivers messages. It pulls one only when it can invoke the function, so no message waits in
 * memory.
 */
async function pullMessages(
  connection: NatsConnection,
  subscription: NatsSubscription,
  context: ConsumerContext,
  inFlight: Set<Promise<void>>,
): Promise<void> {
  const manager = await jetstreamManager(connection, { checkAPI: false });
  const client = manager.jetstream();
  const info = await ensureConsumer(manager, subscription);
  const consumer = client.consumers.getConsumerFromInfo(info);
  const publish = publisherWithRetry({ publish: (reply) => publishTo(client, reply), isTooLarge }, context);
  const ackWaitMs = millis(info.config.ack_wait ?? nanos(ACK_WAIT_MS));
  context.report();

  /** How many messages the server has not delivered yet, as it last reported. */
  let pending = info.num_pending;
  const reportLag = () => context.lag(0, pending + inFlight.size);

  /**
   * Updates the lag. Each message also carries the pending count, but no message arrives while the function
   * is stuck.
   */
  async function pollLag(): Promise<void> {
    if (pending + inFlight.size > 0)
      pending = (await consumer.info().catch(() => undefined))?.num_pending ?? pending;
    reportLag();
  }

  async function handleMessage(message: JsMsg): Promise<void> {
    const extendAckWait = () => connection.isClosed() || message.working();
    const ackExtender = setInterval(extendAckWait, Math.max(ackWaitMs / 3, 100));
    try {
      const position = `${info.stream_name}/${message.seq}`;
      const id = `${position} ${message.info.timestampNanos}`;
      const body = message.data;
      const decision = await context.handle({ id, position, headers: headersOf(message), body });
      if (!decision.ack || (decision.reply && !(await publish(decision.reply, position))))
        return message.nak();
      await message.ackAck();
      context.acknowledged(id);
    } finally {
      clearInterval(ackExtender);
    }
  }

  async function pull(): Promise<void> {
    while (!context.signal.aborted) {
      const message = await consumer.next({ expires: PULL_MS });
      if (!message) continue;
      const work = handleMessage(message).finally(() => inFlight.delete(work));
      inFlight.add(work);
      pending = message.info.pending;
      reportLag();
      await work;
      reportLag();
    }
  }
  const lagOptions = { name: "lag", intervalMs: LAG_INTERVAL_MS, log: silentLogger, signal: context.signal };
  const polling = periodic(lagOptions, pollLag);
  await Promise.all([polling, ...Array.from({ length: subscription.concurrency }, pull)]);
}

async function ensureConsumer(
  manager: JetStreamManager,
  subscription: NatsSubscription,
): Promise<ConsumerInfo> {
  const { topic, group, since, concurrency, isNamed } = subscription;
  const stream =
    subscription.stream ??
    (await manager.streams.find(topic).catch((cause: unknown) => {
      const fix = "Create one, or name it in metadata.stream.";
      throw new Error(`Cannot find a stream that holds ${topic}. ${fix}`, { cause });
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
    // NATS 2.9 accepts a new filter on an existing consumer but then delivers nothing, so the consumer is
    // created again.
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
  // The server acts on `Nats-` headers. If a function echoed `Nats-Msg-Id`, its response would be dropped as
  // a duplicate.
  for (const [name, value] of reply.headers)
    if (!name.startsWith("Nats-")) all.append(name, Buffer.from(value, "latin1").toString());
  await client.publish(reply.topic, reply.body, { headers: all }).catch((error: unknown) => {
    const hasNoStream = error instanceof Error && error.name === "JetStreamNotEnabled";
    throw hasNoStream ? new Error("No stream holds that subject. Add the subject to a stream.") : error;
  });
}

/**
 * Returns whether a message is too large for the stream, or for the server's `max_payload`, which the client
 * checks itself.
 */
function isTooLarge(error: unknown): boolean {
  if (error instanceof JetStreamApiError) return TOO_LARGE.includes(error.code);
  return messageOf(error).includes("max_payload");
}
