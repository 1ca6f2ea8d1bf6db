import { FetchIsolationLevels, ListOffsetTimestamps, type Consumer } from "@platformatic/kafka";
import { withRetry } from "../../../../base/http-client.ts";
import { SECOND } from "../../../../base/time.ts";
import type { KafkaSubscription } from "../protocol.ts";
import { hasErrorCode } from "./clients.ts";

/** One that crosses a rebalance is sent again, as the member that we are after it. */
export function commit(member: Consumer, topic: string, given: [partition: number, offset: bigint][]) {
  const offsets = given.map(([partition, offset]) => ({ topic, partition, offset, leaderEpoch: -1 }));
  return withRetry(() => member.commit({ offsets }), { retryForMs: 30 * SECOND, isRetryable: isRebalance });
}

function isRebalance(error: unknown): boolean {
  return hasErrorCode(error, "REBALANCE_IN_PROGRESS", "ILLEGAL_GENERATION", "UNKNOWN_MEMBER_ID");
}

/** The offset that the next message of each partition will get, indexed by partition. */
export async function endOffsets(client: Consumer, topic: string): Promise<bigint[]> {
  const query = { topics: [topic], timestamp: ListOffsetTimestamps.LATEST };
  const found = await client.listOffsets({ ...query, isolationLevel: FetchIsolationLevels.READ_UNCOMMITTED });
  return found.get(topic) ?? [];
}

/** Where the group goes on in each partition. A new position is committed at once, so that no restart moves it. */
export async function startingOffsets(
  member: Consumer,
  { topic, since }: KafkaSubscription,
  partitions: number[],
): Promise<[partition: number, offset: bigint][]> {
  const at = async (timestamp: bigint) => {
    const query = { topics: [topic], partitions: { [topic]: partitions }, timestamp };
    return (
      await member.listOffsets({ ...query, isolationLevel: FetchIsolationLevels.READ_UNCOMMITTED })
    ).get(topic);
  };
  const committed = (await member.listCommittedOffsets({ topics: [{ topic, partitions }] })).get(topic);
  // The end comes before the search by time, so that a message that arrives between them is not passed over.
  const [oldest, end] = [await at(ListOffsetTimestamps.EARLIEST), await at(ListOffsetTimestamps.LATEST)];
  const fresh = since === 0 ? oldest : await at(BigInt(since));

  const offsets = partitions.map((partition): [number, bigint] => {
    const of = (list: bigint[] | undefined) => list?.[partition] ?? -1n;
    // One beyond the end is from a topic that has been made anew.
    if (of(committed) < 0n || of(committed) > of(end))
      return [partition, of(fresh) < 0n ? of(end) : of(fresh)];
    return [partition, of(committed) < of(oldest) ? of(oldest) : of(committed)];
  });
  const moved = offsets.filter(([partition, offset]) => offset !== committed?.[partition]);
  if (moved.length > 0) await commit(member, topic, moved);
  return offsets;
}
