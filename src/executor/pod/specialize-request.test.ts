import { expect, test } from "vitest";
import type { ResolvedRuntimeFunction } from "../function/types.ts";
import { directRequest } from "./specialize-request.ts";

function storedIn(url: string) {
  const fn = { metadata: { namespace: "shop", name: "cart" }, spec: { package: {} } };
  const resolved = { fn, env: { spec: { version: 3 } }, download: { url } } as ResolvedRuntimeFunction;
  return directRequest(resolved, "cladding").FetchReq.stored;
}

test("a specialize request includes a URL in Cladding's storage, but not another server's URL", () => {
  const url = "http://storagesvc.cladding/v1/archive?id=a";
  expect(storedIn(url)).toEqual({ url });
  expect(storedIn("https://bucket.example.com/code.zip?signature=secret")).toBeUndefined();
});
