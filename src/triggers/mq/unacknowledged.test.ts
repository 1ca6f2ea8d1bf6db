import { expect, test } from "vitest";
import { MIB } from "../../base/streams.ts";
import type { AckDecision } from "./worker/protocol.ts";
import { Unacknowledged } from "./unacknowledged.ts";

function consumer(decision: AckDecision) {
  const [unacknowledged, calls, { signal }] = [new Unacknowledged(), [] as string[], new AbortController()];
  const handleMessage = unacknowledged.wrap(({ id }) => (calls.push(id), Promise.resolve(decision)));
  const deliver = (id: string) =>
    handleMessage(
      { id, position: "0/0", headers: [], body: Buffer.alloc(0) },
      { stopSignal: signal, cancelSignal: signal },
    );
  return { unacknowledged, calls, deliver };
}

const replying = (bytes: number): AckDecision => ({
  ack: true,
  reply: { topic: "out", headers: [], body: Buffer.alloc(bytes) },
});

test("a message that is redelivered before it is acknowledged gets its reply without a call", async () => {
  const { unacknowledged, calls, deliver } = consumer(replying(1));
  expect([await deliver("a"), await deliver("a")]).toEqual([replying(1), replying(1)]);
  expect(calls).toEqual(["a"]);
  unacknowledged.forget("a");
  await deliver("a");
  expect(calls).toEqual(["a", "a"]);
});

test("a message that was left for redelivery causes another call", async () => {
  const { calls, deliver } = consumer({ ack: false });
  for (const id of ["a", "a"]) await deliver(id);
  expect(calls).toEqual(["a", "a"]);
});

test.each([
  [256, 0],
  [8, MIB],
])("it keeps the latest %d replies of %d bytes", async (kept, bytes) => {
  const { calls, deliver } = consumer(replying(bytes));
  for (let i = 0; i <= kept; i++) await deliver(String(i));
  for (const id of ["1", "0"]) await deliver(id);
  expect(calls.slice(kept + 1)).toEqual(["0"]);
});
