import { expect, test } from "vitest";
import { hasRequestId, withRequestId } from "./request-log.ts";

test.each([
  ['{"a":1}', { requestId: "id", a: 1 }],
  ['{"a":1, "requestId" : "own"}', { claddingRequestId: "id", a: 1, requestId: "own" }],
  ['{"a":{"requestId":"own"}}', { requestId: "id", a: { requestId: "own" } }],
])("%s keeps its fields, and gains an id by which it can be found", (line, expected) => {
  const marked = withRequestId(line, "id");
  expect(JSON.parse(marked)).toEqual(expected);
  expect(["id", "i", "own"].map((id) => hasRequestId(marked, id))).toEqual([true, false, false]);
});
