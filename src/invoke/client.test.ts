import { Readable } from "node:stream";
import { expect, test } from "vitest";
import { linkedAbortController, whenAborted } from "../base/time.ts";
import { Invoker } from "./client.ts";

const delivery = { fn: { namespace: "a", name: "f" }, headers: {} };
const answer = (status: number, ...chunks: string[]) => ({
  status,
  headers: {},
  body: Readable.from(chunks.map((chunk) => Buffer.from(chunk))),
});

test("calls that wait behind a tenant's 64 are not made once their trigger is gone", async () => {
  const [release, deleted] = [linkedAbortController(), linkedAbortController()];
  let sent = 0;
  const invoker = new Invoker(() => (sent++, whenAborted(release.signal).then(() => answer(200))), undefined);
  const calls = Array.from({ length: 400 }, () => invoker.deliver(delivery, { until: deleted.signal }));
  deleted.abort();
  release.abort();
  const results = (await Promise.all(calls)).map(({ result }) => result);
  expect(sent).toBe(64);
  expect(results).toEqual(calls.map((_, i) => (i < 64 ? "answered" : "refused")));
});

test.each([
  [["ab", "cd"], "abcd", false],
  [["ab", "cde", "f"], "abcd", true],
])("an answer of %j is read to its end, and four bytes of it are kept", async (chunks, kept, isTruncated) => {
  const given = answer(200, ...chunks);
  const outcome = await new Invoker(() => Promise.resolve(given), undefined).call({ ...delivery, keep: 4 });
  expect(outcome).toMatchObject({ result: "answered", status: 200, body: Buffer.from(kept), isTruncated });
  expect(given.body.readableEnded).toBe(true);
});

test.each([401, 404, 429, 500, 503])(
  "a function's own %d is an answer, whatever its body says",
  async (status) => {
    const body = JSON.stringify({ component: "router", reason: "no_function" });
    const relayed = { ...answer(status, body), headers: { "retry-after": "1" } };
    const outcome = await new Invoker(() => Promise.resolve(relayed), undefined).call(delivery);
    expect(outcome).toMatchObject({ result: "answered", status });
  },
);
