import { expect, test } from "vitest";
import { runtimeFor, unsetVariablesOf } from "./images.ts";

test.each([
  ["ghcr.io/fission/node-env", "node"],
  ["fission/node-env-22:1.32.5", "node"],
  ["localhost:5000/fission/python-env-3.13@sha256:00", "python"],
  ["fission/python3-env:latest", "python"],
  ["ghcr.io/fission/binary-env", "binary"],
  ["someone/binary-env-pr:2", "binary"],
  ["fission/binary-builder", undefined],
  ["ghcr.io/fission/go-env", undefined],
  ["node-env/other", undefined],
])("%s runs on %s", (image, runtime) => expect(runtimeFor(image)).toBe(runtime));

test.each([
  ["ghcr.io/fission/node-builder", ["CLADDING_RUNTIME"]],
  ["registry.example/node-builder:0.1.0", []],
  ["cladding", []],
])("a builder with the image %s does not get the variables %j", (image, names) =>
  expect(Object.keys(unsetVariablesOf({ name: "builder", image }))).toEqual(names),
);
