/** Reads and commits the offsets of a Kafka consumer group. */

import { FetchIsolationLevels, ListOffsetTimestamps, type Consumer } from "@platformatic/kafka";
import { withRetry } from "../../../../base/http-client.ts";
import { SECOND } from "../../../../base/time.ts";
import type { KafkaSubscription } from "../protocol.ts";
import { hasErrorCode } from "./clients.ts";

/** Commits offsets. A commit that fails because of a rebalance is retried with the new group generation. */
export function commit(member: Consumer, topic: string, given: [partition: number, offset: bigint][]) {
  const offsets = given.map(([partition, offset]) => ({ topic, partition, offset, leaderEpoch: -1 }));
  return withRetry(() => member.commit({ offsets }), { retryForMs: 30 * SECOND, isRetryable: isRebalance });
}

function isRebalance(error: unknown): boolean {
  return hasErrorCode(error, "REBALANCE_IN_PROGRESS", "ILLEGAL_GENERATION", "UNKNOWN_MEMBER_ID");
}

/**
 * Returns the first offset at or after `timestamp`, indexed by partition. With `LATEST`, that is the offset that the
 * next message will get.
 */
export async function offsetsAt(client: Consumer, topic: string, timestamp: bigint, partitions?: number[]) {
  const query = { topics: [topic], timestamp, ...(partitions && { partitions: { [topic]: partitions } }) };
  const found = await client.listOffsets({ ...query, isolationLevel: FetchIsolationLevels.READ_UNCOMMITTED });
  return found.get(topic) ?? [];
}

/**
 * Returns the offset at which the group continues in each partition. A new offset is committed at once, so
 * that a restart does not change it.
 */
export async function startingOffsets(
  member: Consumer,
  { topic, since }: KafkaSubscription,
  partitions: number[],
): Promise<[partition: number, offset: bigint][]> {
  const at = (timestamp: bigint) => offsetsAt(member, topic, timestamp, partitions);
  const committed = (await member.listCommittedOffsets({ topics: [{ topic, partitions }] })).get(topic);
  // The end offset is read before the search by time, so that a message that arrives between the two is not
  // skipped.
  const [oldest, end] = [await at(ListOffsetTimestamps.EARLIEST), await at(ListOffsetTimestamps.LATEST)];
  const fresh = since === 0 ? oldest : await at(BigInt(since));

  const offsets = partitions.map((partition): [number, bigint] => {
    const of = (list: bigint[] | undefined) => list?.[partition] ?? -1n;
    // A committed offset beyond the end means that the topic has been deleted and created again.
    if (of(committed) < 0n || of(committed) > of(end))
      return [partition, of(fresh) < 0n ? of(end) : of(fresh)];
    return [partition, of(committed) < of(oldest) ? of(oldest) : of(committed)];
  });
  const moved = offsets.filter(([partition, offset]) => offset !== committed?.[partition]);
  if (moved.length > 0) await commit(member, topic, moved);
  return offsets;
}
