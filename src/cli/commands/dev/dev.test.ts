import type { IncomingHttpHeaders } from "node:http";
import { expect, test } from "vitest";
import { refusalOf } from "./local-server.ts";
import { RepeatFilter } from "./log-streams.ts";

const host = "127.0.0.1:8000";

test.each<[string, IncomingHttpHeaders, number | undefined]>([
  ["curl", { host }, undefined],
  ["the address bar", { host: "localhost:8000", "sec-fetch-site": "none" }, undefined],
  ["the function's own page", { host, origin: `http://${host}`, "sec-fetch-site": "same-origin" }, undefined],
  ["a rebound host name", { host: "other.test:8000", "sec-fetch-site": "same-origin" }, 403],
  ["a host name that only begins the same", { host: "127.0.0.1.other.test:8000" }, 403],
  ["no host", {}, 403],
  ["another site's form", { host, origin: "https://other.test" }, 403],
  ["another site's image", { host, "sec-fetch-site": "cross-site" }, 403],
  ["a page on another local port", { host, "sec-fetch-site": "same-site" }, 403],
  ["a sandboxed frame", { host, origin: "null" }, 403],
  ["a WebSocket", { host, upgrade: "WebSocket" }, 501],
])("the local server's answer to %s", (_, headers, status) => {
  expect(refusalOf(headers, 8000)?.status).toBe(status);
});

test("only the repeats of a failed deploy's lines in further pods are hidden", () => {
  const filter = new RepeatFilter();
  expect([filter.accept("old", "hi"), filter.accept("second", "hi")]).toEqual([true, true]);
  filter.onDeploy();
  expect(filter.accept("broken", "boom")).toBe(true);
  filter.onFailure();
  expect([filter.accept("broken", "boom"), filter.accept("old", "boom")]).toEqual([true, true]);
  expect([filter.accept("retry", "boom"), filter.accept("retry", "other")]).toEqual([false, true]);
  filter.onDeploy();
  expect(filter.accept("next", "boom")).toBe(true);
});
