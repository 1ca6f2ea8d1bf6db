/** Tests that the fetcher reads the variables in the executor's request, and that no other reader can. */

import { mkdtempSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { variablesFileOf } from "../../src/api/load-variables.ts";
import { FETCH_DEPLOYMENT } from "../../src/api/protocol.ts";
import { listen, sendText } from "../../src/base/http-server.ts";
import { stdoutLogger } from "../../src/base/log.ts";
import type { ResolvedRuntimeFunction } from "../../src/executor/function/types.ts";
import { directRequest } from "../../src/executor/pod/specialize-request.ts";
import { entryReader } from "../../src/fetcher/entries.ts";
import { loadIntoRuntime } from "../../src/fetcher/runtime-client.ts";
import { fetchVariables } from "../../src/fetcher/variables.ts";
import { scratch } from "../support/commands.ts";

const files = scratch();
afterAll(() => files.remove());

const read = entryReader({ namespace: "shop" } as never, new AbortController().signal);
const signingKey = Buffer.alloc(32, 1);

function requestFor(spec: object) {
  const fn = { metadata: { namespace: "shop", name: "cart" }, spec: { package: {}, ...spec } };
  const env = { spec: { version: 3, runtime: { name: "node" } } };
  return directRequest({ fn, env } as ResolvedRuntimeFunction, "cladding", { key: signingKey });
}
const withLiteral = requestFor({ env: [{ name: "A", value: "a-literal-value" }] });

test("only a fetcher with the signing key can read a literal value", async () => {
  const code = join(mkdtempSync(join(files.dir, "code")), "user");
  const fetchWith = (...keys: Buffer[]) =>
    fetchVariables({ keys: () => keys } as never, withLiteral.FetchReq, code, read);
  expect(JSON.stringify(withLiteral)).not.toContain("a-literal-value");
  await expect(fetchWith(Buffer.alloc(32))).rejects.toMatchObject({ status: 401 });
  await fetchWith(Buffer.alloc(32), signingKey);
  expect(JSON.parse(readFileSync(variablesFileOf(code), "utf8"))).toEqual([["A", "a-literal-value"]]);
});

test("only a request without variables and mount paths has the type that older fetchers accept", () => {
  const requests = [
    requestFor({ secrets: [{ name: "db" }], env: [] }),
    withLiteral,
    requestFor({ secrets: [{ name: "db", mountPath: "a" }] }),
  ];
  expect(requests.map(({ FetchReq }) => FetchReq.fetchType === FETCH_DEPLOYMENT)).toEqual([
    true,
    false,
    false,
  ]);
});

test("a runtime that cannot set variables is never asked to load the code", async () => {
  const paths: unknown[] = [];
  const runtime = await listen(
    { host: "127.0.0.1", port: 0 },
    ({ url }, response) => sendText(response, paths.push(url) && 500, "This pod does not hold the function."),
    stdoutLogger,
  );
  onTestFinished(() => runtime.close());
  const loader = {
    addresses: { sibling: () => `http://127.0.0.1:${runtime.port}` },
    dirs: { code: files.dir },
  };
  await expect(
    loadIntoRuntime(loader as never, withLiteral, AbortSignal.timeout(60_000)),
  ).rejects.toMatchObject({ reason: "VariablesNotSupported" });
  expect(paths).toEqual(["/cladding/v1/specialize"]);
});
