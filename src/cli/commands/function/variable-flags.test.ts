import { expect, test } from "vitest";
import type { Environment, Fn } from "../../../api/kinds.ts";
import { applyVariables, problemInEnvironment } from "./variable-flags.ts";

type Flags = Parameters<typeof applyVariables>[1];

function applied(...updates: Flags[]): Fn {
  const fn: Fn = { metadata: { namespace: "shop", name: "cart" }, spec: { environment: {}, package: {} } };
  for (const flags of updates) applyVariables(fn, flags);
  return fn;
}

const FIRST: Flags = { "env-var": ["A=1", "B=x=y,z"], "env-from-secret": ["db"] };
const [A, B] = [
  { name: "A", value: "1" },
  { name: "B", value: "x=y,z" },
];
const envFrom = [{ secretRef: { name: "db" } }];

test.each<[string, Flags, unknown[]]>([
  ["no flag keeps the variables", {}, [[A, B], envFrom]],
  [
    "one flag replaces both lists",
    { "env-from-configmap": ["c/k:V"] },
    [[{ name: "V", valueFrom: { configMapKeyRef: { name: "c", key: "k" } } }], undefined],
  ],
  [
    "--keep-variables merges",
    { "keep-variables": true, "env-var": ["A="], "env-from-secret": ["db"] },
    [[{ name: "A", value: "" }, B], envFrom],
  ],
  ["--remove-variable keeps the others", { "remove-variable": ["A"] }, [[B], envFrom]],
  ["--clear-variables removes all", { "clear-variables": true }, [undefined, undefined]],
])("%s", (_, flags, expected) => {
  const { spec } = applied(FIRST, flags);
  expect([spec.env, spec.envFrom]).toEqual(expected);
});

test("a Secret keeps its mount path until that is reset", () => {
  const updates: Flags[] = [{ "secret-mount": [["db", "a"]] }, { secret: ["tls", "db"] }];
  expect(applied(...updates).spec.secrets?.map(({ mountPath }) => mountPath)).toEqual([undefined, "a"]);
  expect(applied(...updates, { "secret-mount": [["db", ""]] }).spec.secrets?.[1]).toEqual({
    namespace: "shop",
    name: "db",
  });
});

test.each<[Flags, string]>([
  [{ "env-var": ["hunter2"] }, "NAME=VALUE"],
  [{ "env-var": ["A =hunter2"] }, "only letters"],
  [{ "env-var": ["A=1", "A=hunter2"] }, "twice"],
  [{ "env-var": ["NODE_OPTIONS=hunter2"] }, "reserved"],
  [{ "env-var": [`A=hunter2${"x".repeat(131_072)}`] }, "128 KiB"],
  [{ "env-from-secret": ["KEY=hunter2"] }, "NAME/KEY"],
  [{ env: "A=hunter2" }, "use -e"],
  [{ "secret-mount": [["db", "/etc/db"]] }, "relative path"],
  [
    {
      "secret-mount": [
        ["a", "x"],
        ["b", "./x/"],
      ],
    },
    "both be in the folder x",
  ],
  [{ secret: ["a"], "secret-mount": [["b", "shop/a"]] }, "both be in the folder shop/a"],
])("mistake %# is refused without quoting a value", (flags, message) => {
  expect(() => applied(flags)).toThrow(message);
  expect(() => applied(flags)).not.toThrow("hunter2");
});

const ONE_PROCESS = { runtime: { name: "binary" }, allowedFunctionsPerContainer: "infinite" } as const;

test.each<[Flags, Partial<Environment["spec"]>, string | undefined]>([
  [FIRST, {}, undefined],
  [FIRST, { runtime: { image: "own" } }, "VariablesNotSupported"],
  [FIRST, { allowedFunctionsPerContainer: "infinite" }, undefined],
  [FIRST, ONE_PROCESS, "VariablesNotSupported"],
  [{ "env-var": ["NODE_EXTRA_CA_CERTS=/a"] }, {}, "VariablesNotSupported"],
  [{ "env-var": ["NODE_EXTRA_CA_CERTS=/a"] }, { runtime: { name: "binary" } }, undefined],
  [{ "secret-mount": [["db", "a"]] }, { runtime: { image: "own" } }, undefined],
  [{ "secret-mount": [["db", "a"]] }, { allowedFunctionsPerContainer: "infinite" }, undefined],
  [{ "secret-mount": [["db", "a"]] }, ONE_PROCESS, "InvalidMountPath"],
])("a pooled function with %j in %j has the problem %s", (flags, spec, reason) => {
  const env: Environment = { spec: { version: 3, runtime: { name: "node" }, ...spec } };
  expect(problemInEnvironment(applied(flags), env)?.reason).toBe(reason);
});
