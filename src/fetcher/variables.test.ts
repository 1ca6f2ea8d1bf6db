import { mkdtempSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { scratch } from "../../test/support/commands.ts";
import { variablesFileOf } from "../api/load-variables.ts";
import { FETCH_DEPLOYMENT, type VariablesRequest } from "../api/protocol.ts";
import { listen, sendText } from "../base/http-server.ts";
import { stdoutLogger } from "../base/log.ts";
import type { ResolvedRuntimeFunction } from "../executor/function/types.ts";
import { directRequest } from "../executor/pod/specialize-request.ts";
import { entryReader } from "./entries.ts";
import { loadIntoRuntime } from "./runtime-client.ts";
import { fetchVariables, resolveVariables } from "./variables.ts";

const files = scratch();
afterAll(() => files.remove());

const OBJECTS: Record<string, object> = {
  "Secret/db": { data: { A: btoa("secret"), B: "" } },
  "Secret/binary": { data: { KEY: btoa("\xff\xfe") } },
  "Secret/nul": { data: { KEY: btoa("a\0b") } },
  "ConfigMap/db": { data: { A: "map", C: "c" }, binaryData: { D: btoa("d") } },
  "ConfigMap/certificates": { data: { NODE_EXTRA_CA_CERTS: "/configs/ca" } },
  "ConfigMap/proxy": { data: { PROXY: "x" } },
};
const kube = {
  get: ({ kind }: { kind: string }, { name }: { name: string }) =>
    Promise.resolve(OBJECTS[`${kind}/${name}`]),
};
const read = entryReader({ kube, namespace: "shop" } as never, new AbortController().signal);
const resolved = (request: Partial<VariablesRequest>) =>
  resolveVariables({ runtime: "node", env: [], envFrom: [], ...request }, read);
const key = (name: string, key: string, optional = false) => ({
  name: "A",
  valueFrom: { secretKeyRef: { name, key, optional } },
});
const [secretRef, configMapRef] = [{ secretRef: { name: "db" } }, { configMapRef: { name: "db" } }];

test.each<[string, Partial<VariablesRequest>, object]>([
  [
    "a later source wins, and binaryData is left out",
    { envFrom: [configMapRef, secretRef] },
    { A: "secret", B: "", C: "c" },
  ],
  ["env wins over envFrom", { env: [{ name: "A" }], envFrom: [configMapRef] }, { A: "", C: "c" }],
  [
    "a prefix comes before each key",
    { envFrom: [{ prefix: "X_", ...configMapRef }] },
    { X_A: "map", X_C: "c" },
  ],
  ["an empty key exists", { env: [key("db", "B")] }, { A: "" }],
  [
    "a missing optional key leaves the earlier value",
    { env: [key("db", "none", true)], envFrom: [configMapRef] },
    { A: "map", C: "c" },
  ],
  ["a missing optional object sets nothing", { env: [key("none", "A", true)] }, {}],
])("%s", async (_, request, expected) =>
  expect(Object.fromEntries(await resolved(request))).toEqual(expected),
);

test.each<[string, Partial<VariablesRequest>]>([
  ["KeyNotFound", { env: [key("db", "constructor")] }],
  ["SecretNotFound", { env: [key("none", "A")] }],
  ["ReservedSecret", { env: [key("fission-internal-auth", "A", true)] }],
  ["ReservedVariable", { envFrom: [{ prefix: "HTTP_", configMapRef: { name: "proxy" } }] }],
  ["InvalidVariable", { env: [key("binary", "KEY")] }],
  ["InvalidVariable", { env: [key("nul", "KEY")] }],
  ["VariablesNotSupported", { envFrom: [{ configMapRef: { name: "certificates" } }] }],
])("fails with %s for %j", (reason, request) => expect(resolved(request)).rejects.toMatchObject({ reason }));

const signingKey = Buffer.alloc(32, 1);

function requestFor(spec: object) {
  const fn = { metadata: { namespace: "shop", name: "cart" }, spec: { package: {}, ...spec } };
  const env = { spec: { version: 3, runtime: { name: "node" } } };
  return directRequest({ fn, env } as ResolvedRuntimeFunction, "cladding", undefined, signingKey);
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
