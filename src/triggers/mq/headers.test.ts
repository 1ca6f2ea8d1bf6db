import { validateHeaderName, validateHeaderValue } from "node:http";
import fc from "fast-check";
import { expect, test } from "vitest";
import type { Header } from "./worker/protocol.ts";
import { replyHeaders, requestHeaders, unsendableField } from "./headers.ts";

const spec = { topic: "in", contentType: "text/plain" };

test("whatever a message's headers hold, HTTP can carry the call", () => {
  const bytes = fc.uint8Array({ maxLength: 6 }).map((each) => Buffer.from(each).toString("latin1"));
  const name = fc.oneof(bytes, fc.constantFrom("a", "__proto__", "A"));
  const carried = (given: Header[]) => {
    for (const [key, value] of Object.entries(requestHeaders(given, spec))) {
      validateHeaderName(key);
      validateHeaderValue(key, value);
    }
  };
  fc.assert(fc.property(fc.array(fc.tuple(name, bytes)), carried));
});

test("a publisher cannot set Cladding's headers or the request's framing headers", () => {
  const forged = [
    "X-Fission-MQTrigger-Topic",
    "x_fission_mqtrigger_topic",
    "X-Fission-Auth-Namespace",
    "Host",
  ];
  const framing = ["Content-Length", "Transfer-Encoding", "Upgrade", "Expect", "Content-Type"];
  const given = [...forged, ...framing].map((name): Header => [name, "1"]);
  expect(requestHeaders(given, spec)).toEqual(requestHeaders([], spec));
});

test("repeated headers are joined, and a header that is too large is dropped without affecting the others", () => {
  const given: Header[] = [
    ["Tag", "a"],
    ["Large", "x".repeat(9000)],
    ["tag", "b"],
  ];
  expect(requestHeaders(given, spec)).toEqual({ ...requestHeaders([], spec), tag: "a, b" });
});

test("a spec that would fail every call is found before any message is consumed", () => {
  expect(unsendableField({ ...spec, contentType: "text/plain\n" })).toBe("contentType");
  expect(unsendableField(spec)).toBeUndefined();
});

test("a response's header names have the same case as in Fission", () => {
  expect(
    replyHeaders({ "content-type": "text/plain", connection: "close", "set-cookie": ["a", "b"] }),
  ).toEqual([
    ["Content-Type", "text/plain"],
    ["Set-Cookie", "a"],
    ["Set-Cookie", "b"],
  ]);
});
