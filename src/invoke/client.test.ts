import { Readable } from "node:stream";
import { expect, test } from "vitest";
import { linkedAbortController, whenAborted } from "../base/time.ts";
import { Invoker } from "./client.ts";

const request = { target: { namespace: "a", name: "f" }, headers: {} };
const response = (status: number, ...chunks: string[]) => ({
  status,
  headers: {},
  body: Readable.from(chunks.map((chunk) => Buffer.from(chunk))),
});

const ONCE = { policy: { retryUntilDelivered: false }, stopSignal: new AbortController().signal };

test("requests that are queued behind a tenant's 64 are not sent after a stop", async () => {
  const [release, deleted] = [linkedAbortController(), linkedAbortController()];
  let sent = 0;
  const invoker = new Invoker(
    () => (sent++, whenAborted(release.signal).then(() => response(200))),
    undefined,
  );
  const calls = Array.from({ length: 400 }, () =>
    invoker.invoke(request, { policy: { retryUntilDelivered: true }, stopSignal: deleted.signal }),
  );
  deleted.abort();
  release.abort();
  const results = (await Promise.all(calls)).map(({ outcome }) => outcome.result);
  expect(sent).toBe(64);
  expect(results).toEqual(calls.map((_, i) => (i < 64 ? "completed" : "notDelivered")));
});

test.each([
  [["ab", "cd"], "abcd", false],
  [["ab", "cde", "f"], "abcd", true],
])(
  "a response of %j is read to its end, and four bytes of it are kept",
  async (chunks, kept, isTruncated) => {
    const given = response(200, ...chunks);
    const { outcome } = await new Invoker(() => Promise.resolve(given), undefined).invoke(
      { ...request, maxResponseBytes: 4 },
      ONCE,
    );
    expect(outcome).toMatchObject({ result: "completed", status: 200, body: Buffer.from(kept), isTruncated });
    expect(given.body.readableEnded).toBe(true);
  },
);

test.each([401, 404, 429, 500, 503])(
  "a function's own %d counts as completed, whatever its body says",
  async (status) => {
    const body = JSON.stringify({ component: "router", reason: "no_function" });
    const relayed = { ...response(status, body), headers: { "retry-after": "1" } };
    const { outcome } = await new Invoker(() => Promise.resolve(relayed), undefined).invoke(request, ONCE);
    expect(outcome).toMatchObject({ result: "completed", status });
  },
);
