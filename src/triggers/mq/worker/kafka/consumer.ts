/** Consumes a Kafka topic as a member of a consumer group. */

import {
  FetchIsolationLevels,
  IS_CONTROL,
  ListOffsetTimestamps,
  type RecordsBatch,
} from "@platformatic/kafka";
import { groupBy } from "../../../../base/data.ts";
import { silentLogger } from "../../../../base/log.ts";
import { periodic } from "../../../../base/periodic.ts";
import { KIB, MIB } from "../../../../base/streams.ts";
import { backoff, linkedAbortController, SECOND, sleepOrAbort, whenAborted } from "../../../../base/time.ts";
import {
  LAG_INTERVAL_MS,
  type Header,
  type KafkaSubscription,
  type ConsumerContext,
  type Reply,
} from "../protocol.ts";
import { hasErrorCode, KafkaClients } from "./clients.ts";
import { commit, offsetsAt, startingOffsets } from "./offsets.ts";
import { publisherWithRetry, type Publish } from "../replies.ts";

const FETCH = { bytes: MIB, bytesPerPartition: 128 * KIB };

/** Fetching pauses while this many bytes are waiting for the function. */
const MAX_FETCHED_BYTES = 4 * MIB;

/**
 * How long a broker may wait for messages before it answers a fetch. A partition that becomes free waits for
 * the next fetch.
 */
const WAIT_MS = { idle: SECOND, busy: SECOND / 10 };

/**
 * How many fetch rounds in a row may fail, as during a leader change, before the subscription fails.
 * Invocations continue meanwhile.
 */
const MAX_TRANSIENT_FAILURES = 4;

export async function consumeKafka(subscription: KafkaSubscription, context: ConsumerContext): Promise<void> {
  await new GroupMember(subscription, context).run();
}

/**
 * Delivers the messages of each partition in order, and different partitions concurrently. It sends its own
 * fetch requests, because in the client's stream one slow partition blocks the others. Heartbeats continue
 * during a long invocation.
 */
class GroupMember {
  readonly #subscription: KafkaSubscription;
  readonly #context: ConsumerContext;
  readonly #clients: KafkaClients;
  readonly #publish: Publish;
  /** Aborts with the first failure. */
  readonly #failed = linkedAbortController();
  /** Aborts with the first failure, or when the subscription is stopped. */
  readonly #stopping: AbortController;
  /**
   * The next offset of each partition. Each rebalance starts a new map, because another member may have moved
   * the offsets.
   */
  #offsets = new Map<number, bigint>();
  /** The offset after each partition's last message, as the broker last reported it. */
  readonly #endOffsets = new Map<number, bigint>();
  readonly #busy = new Map<number, { bytes: number; offsets: Map<number, bigint>; done: Promise<void> }>();
  /**
   * A broker fills its response in the order of the request, so the partition that has waited longest is
   * requested first.
   */
  readonly #lastFetchedAt = new Map<number, number>();
  #partitionCount?: number;
  #hasStarted = false;
  /** Ends the wait for a partition to become free. */
  #partitionFreed?: AbortController;

  constructor(subscription: KafkaSubscription, context: ConsumerContext) {
    this.#subscription = subscription;
    this.#context = context;
    this.#stopping = linkedAbortController(context.signal);
    this.#clients = new KafkaClients(subscription, this.#fail);
    this.#clients.member.on("consumer:group:join", () => (this.#offsets = new Map<number, bigint>()));
    const broker = {
      publish: (reply: Reply) => this.#clients.publish(reply),
      isTooLarge: (error: unknown) => hasErrorCode(error, "MESSAGE_TOO_LARGE", "RECORD_LIST_TOO_LARGE"),
    };
    this.#publish = publisherWithRetry(broker, { ...context, signal: this.#stopping.signal });
  }

  async run(): Promise<void> {
    this.#fetchLoop().catch((error: unknown) => this.#stopping.signal.aborted || this.#fail(error));
    const { signal } = this.#stopping;
    const lagOptions = { name: "lag", intervalMs: LAG_INTERVAL_MS, log: silentLogger, signal };
    void periodic(lagOptions, () => this.#pollLag());
    await whenAborted(signal);
    const delivered = Promise.all([...this.#busy.values()].map(({ done }) => done));
    await Promise.race([delivered, whenAborted(this.#failed.signal), whenAborted(this.#context.forceStop)]);
    await this.#clients.close();
    if (!this.#context.signal.aborted) this.#failed.signal.throwIfAborted();
  }

  readonly #fail = (error: unknown): void => {
    this.#failed.abort(error);
    this.#stopping.abort();
  };

  async #fetchLoop(): Promise<void> {
    const { member, reader } = this.#clients;
    // This request has no retry loop around it, so that unreachable brokers are reported at once.
    await reader.metadata({ topics: [this.#subscription.topic] });
    for (let failures = 0; !this.#stopping.signal.aborted;) {
      try {
        await this.#fetchRound();
        failures = 0;
      } catch (error) {
        if (++failures > MAX_TRANSIENT_FAILURES) throw error;
        // A partition may have a new leader, or may have deleted the messages at the current offset.
        for (const client of [member, reader]) client.clearMetadata();
        for (const partition of this.#freePartitions()) this.#offsets.delete(partition);
        await sleepOrAbort(backoff(failures, SECOND / 4, SECOND), this.#stopping.signal);
      }
    }
  }

  /**
   * Updates the lag. A fetch also returns the end offset, but a partition is not fetched while its function
   * is stuck.
   */
  async #pollLag(): Promise<void> {
    if (this.#busy.size === 0) return;
    const ends = await offsetsAt(this.#clients.reader, this.#subscription.topic, ListOffsetTimestamps.LATEST);
    ends.forEach((end, partition) => this.#reportLag(partition, end));
  }

  #reportLag(partition: number, end = this.#endOffsets.get(partition) ?? 0n): void {
    const next = this.#busy.get(partition)?.offsets.get(partition) ?? this.#offsets.get(partition);
    this.#endOffsets.set(partition, end);
    if (next !== undefined) this.#context.lag(partition, Math.max(Number(end - next), 0));
  }

  /** Fetches once for each partition that has no messages waiting for the function. */
  async #fetchRound(): Promise<void> {
    const { member, reader } = this.#clients;
    const { topic } = this.#subscription;
    const topicMetadata = (await reader.metadata({ topics: [topic] })).topics.get(topic);
    if (!topicMetadata) throw new Error(`There is no topic ${topic}.`);
    // New partitions are assigned only in a rebalance.
    if (topicMetadata.partitionsCount !== this.#partitionCount) {
      member.clearMetadata();
      await member.joinGroup({});
      this.#partitionCount = topicMetadata.partitionsCount;
    }

    const [offsets, free] = [this.#offsets, this.#freePartitions()];
    const unknown = free.filter((partition) => !offsets.has(partition));
    if (unknown.length > 0)
      for (const [partition, offset] of await startingOffsets(member, this.#subscription, unknown))
        offsets.set(partition, offset);
    if (!this.#hasStarted) this.#context.report();
    this.#hasStarted = true;

    const byLeader = groupBy(free, (partition) => topicMetadata.partitions[partition]?.leader ?? -1);
    const maxWaitTime = this.#busy.size === 0 ? WAIT_MS.idle / byLeader.size : WAIT_MS.busy;
    const request = { topicId: topicMetadata.id, offsets, maxWaitTime: Math.ceil(maxWaitTime) };
    const fetches = [...byLeader].map(([node, partitions]) => this.#fetch({ ...request, node, partitions }));
    // All fetches must end first, or the next round could request a partition twice.
    for (const result of await Promise.allSettled(fetches))
      if (result.status === "rejected") throw result.reason;
    if (free.length > 0) return;
    this.#partitionFreed = linkedAbortController(this.#stopping.signal);
    await sleepOrAbort(WAIT_MS.idle, this.#partitionFreed.signal);
    this.#partitionFreed.abort();
  }

  #freePartitions(): number[] {
    if ([...this.#busy.values()].reduce((sum, { bytes }) => sum + bytes, 0) >= MAX_FETCHED_BYTES) return [];
    return (this.#clients.member.assignments ?? [])
      .flatMap(({ topic, partitions }) => (topic === this.#subscription.topic ? partitions : []))
      .filter((partition) => !this.#busy.has(partition))
      .sort((a, b) => (this.#lastFetchedAt.get(a) ?? 0) - (this.#lastFetchedAt.get(b) ?? 0));
  }

  async #fetch({ node, topicId, partitions, offsets, maxWaitTime }: FetchRequest): Promise<void> {
    const requested = partitions.map((partition) => ({
      partition,
      fetchOffset: offsets.get(partition) ?? 0n,
      partitionMaxBytes: FETCH.bytesPerPartition,
      currentLeaderEpoch: -1,
      lastFetchedEpoch: -1,
    }));
    const { responses } = await this.#clients.reader.fetch({
      node,
      topics: [{ topicId, partitions: requested }],
      maxBytes: FETCH.bytes,
      maxWaitTime,
      isolationLevel: FetchIsolationLevels.READ_UNCOMMITTED,
    });
    const fetched = responses[0]?.partitions ?? [];
    for (const { partitionIndex: partition, records: batches, highWatermark } of fetched) {
      if (!batches?.length || this.#busy.has(partition) || !partitions.includes(partition)) continue;
      const bytes = batches.flatMap(({ records }) => records).reduce((sum, { length }) => sum + length, 0);
      const done = this.#deliver(partition, batches, offsets)
        .catch(this.#fail)
        .finally(() => {
          this.#busy.delete(partition);
          this.#partitionFreed?.abort();
        });
      this.#busy.set(partition, { bytes, offsets, done });
      this.#reportLag(partition, highWatermark);
      this.#lastFetchedAt.set(partition, performance.now());
    }
  }

  async #deliver(partition: number, batches: RecordsBatch[], offsets: Map<number, bigint>): Promise<void> {
    const from = offsets.get(partition) ?? 0n;
    for (const { attributes, firstOffset, firstTimestamp, lastOffsetDelta, records } of batches) {
      for (const record of attributes & IS_CONTROL ? [] : records) {
        const offset = firstOffset + BigInt(record.offsetDelta);
        if (offset < from) continue;
        if (this.#stopping.signal.aborted || offsets !== this.#offsets) return;
        const position = `${partition}/${offset}`;
        const id = `${position} ${firstTimestamp + record.timestampDelta}`;
        const decision = await this.#context.handle({
          id,
          position,
          headers: record.headers.map(([name, value]): Header => [textOf(name), textOf(value)]),
          body: record.value ?? Buffer.alloc(0),
        });
        if (!decision.ack || this.#failed.signal.aborted) return;
        if (decision.reply && !(await this.#publish(decision.reply, position))) return;
        await commit(this.#clients.member, this.#subscription.topic, [[partition, offset + 1n]]);
        this.#context.acknowledged(id);
        offsets.set(partition, offset + 1n);
        this.#reportLag(partition);
      }
      offsets.set(partition, firstOffset + BigInt(lastOffsetDelta) + 1n);
      this.#reportLag(partition);
    }
  }
}

interface FetchRequest {
  node: number;
  topicId: string;
  partitions: number[];
  offsets: Map<number, bigint>;
  maxWaitTime: number;
}

function textOf(bytes: Buffer | null): string {
  return bytes?.toString("latin1") ?? "";
}
