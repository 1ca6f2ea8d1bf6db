import { expect, test } from "vitest";
import type { VariablesRequest } from "../api/protocol.ts";
import { entryReader } from "./entries.ts";
import { resolveVariables } from "./variables.ts";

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
