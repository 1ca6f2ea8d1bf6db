import { expect, test } from "vitest";
import type { ResolvedRuntimeFunction } from "../function/types.ts";
import { directRequest, fissionImageOf } from "./specialize-request.ts";

function storedIn(url: string) {
  const fn = { metadata: { namespace: "shop", name: "cart" }, spec: { package: {} } };
  const resolved = {
    fn,
    env: { spec: { version: 3, runtime: {} } },
    download: { url },
  } as ResolvedRuntimeFunction;
  return directRequest(resolved, "cladding").FetchReq.stored;
}

test("a specialize request includes a URL in Cladding's storage, but not another server's URL", () => {
  const url = "http://storagesvc.cladding/v1/archive?id=a";
  expect(storedIn(url)).toEqual({ url });
  expect(storedIn("https://bucket.example.com/code.zip?signature=secret")).toBeUndefined();
});

test.each([
  [{ image: "ghcr.io/fission/python-env" }, "python"],
  [{ image: "mirror.example.com/fission/python-env-3.10:1.2" }, "python"],
  [{ image: "fission/node-env-22@sha256:ab", container: { name: "node", env: [] } }, "node"],
  [{ image: "ghcr.io/fission/python-fastapi-env" }, undefined],
  [{ image: "ghcr.io/fission/python-env-async" }, undefined],
  [{ image: "registry.example.com/team/python-env" }, undefined],
  [{ image: "fission/python-env", container: { name: "python", command: ["uvicorn"] } }, undefined],
  [{ image: "fission/python-env", podspec: { containers: [{ name: "python", image: "own" }] } }, undefined],
])("%j is Fission's image for %s", (runtime, language) => {
  expect(fissionImageOf({ spec: { version: 3, runtime } })?.runtime).toBe(language);
});
