import { expect, onTestFinished, test } from "vitest";
import { eventually } from "../../test/support/eventually.ts";
import { silentLogger } from "../base/log.ts";
import { Metrics } from "../base/metrics.ts";
import type { KubeClient } from "../kube/client.ts";
import { LedgerBuffer } from "./ledger-buffer.ts";

/** Starts a buffer that records its writes. `duringWrite` gets the number of the write, starting at 1. */
function startBuffer(duringWrite: (count: number) => void = () => undefined) {
  const [writes, stop]: [object[], AbortController] = [[], new AbortController()];
  const buffer = new LedgerBuffer<number>(
    { kube: {} as KubeClient, log: silentLogger, metrics: new Metrics() },
    {
      name: "test",
      ledger: { isSynced: true },
      delayMs: 1,
      write: async (_, changes) =>
        duringWrite(writes.push(Object.fromEntries(await Promise.resolve(changes)))),
    },
  );
  buffer.start(stop.signal);
  onTestFinished(() => stop.abort());
  const drained = () => eventually(() => expect(buffer.pendingFor("team")).toBeUndefined());
  return { buffer, writes, drained, stop };
}

test("changes are written together, and a change made during a write is written next", async () => {
  const { buffer, writes, drained } = startBuffer((count) => count === 1 && buffer.set("team", "a", 3));
  buffer.set("team", "a", 1);
  buffer.set("team", "b", 2);
  await drained();
  expect(writes).toEqual([{ a: 1, b: 2 }, { a: 3 }]);
});

test("changes stay pending until a write succeeds", async () => {
  const { buffer, writes, drained } = startBuffer((count) => {
    if (count === 1) throw new Error("the API server is down");
  });
  buffer.set("team", "a", 1);
  await drained();
  expect(writes).toEqual([{ a: 1 }, { a: 1 }]);
});

test("pending changes are dropped when the buffer stops", () => {
  const { buffer, stop } = startBuffer();
  buffer.set("team", "a", 1);
  expect(buffer.pendingFor("team")?.get("a")).toBe(1);
  stop.abort();
  expect(buffer.pendingFor("team")).toBeUndefined();
});
