import { expect, test } from "vitest";
import type { Environment, Package } from "../api/kinds.ts";
import { markBuilt } from "../api/packages.ts";
import { hashObject } from "../base/data.ts";
import { attemptHashOf, inputsHashOf, isRepeatedBuild } from "./package-status.ts";

const env: Environment = { spec: { version: 3, runtime: { name: "node" } } };
const withSource = (literal: string): Package => ({
  spec: { environment: { name: "node" }, source: { literal } },
});
const pkg = withSource("new");
const builtFrom = (source: Package): Package => ({
  spec: { ...pkg.spec, deployment: { url: markBuilt("http://storage/?id=1", inputsHashOf(source)) } },
});
const failedWith = (source: Package) => ({ ...pkg, status: { failedInputs: attemptHashOf(source, env) } });

test.each([
  ["has never been built", pkg, false],
  ["has a new source", builtFrom(withSource("old")), false],
  ["has a new source after a failure", failedWith(withSource("old")), false],
  ["was built from the same source", builtFrom(pkg), true],
  ["has failed with the same source", failedWith(pkg), true],
])("whether the build is repeated for a Package that %s", (_, each, isRepeated) => {
  expect(isRepeatedBuild(each, env)).toBe(isRepeated);
});

test("a failed build is tried again after a switch to a built-in runtime, but not after an upgrade", () => {
  const withImage = { spec: { version: 3, runtime: { image: "node-env" } } };
  expect(attemptHashOf(pkg, withImage)).toBe(hashObject([inputsHashOf(pkg), undefined]));
  expect(attemptHashOf(pkg, env)).not.toBe(attemptHashOf(pkg, withImage));
});
