import type { PodSpec } from "kubernetes-types/core/v1.js";
import { expect, test } from "vitest";
import { settings } from "../../test/support/pod-settings.ts";
import type { Environment } from "../api/kinds.ts";
import { Annotation } from "../api/names.ts";
import { builderRevision, desiredBuilder } from "./builder-pod.ts";

const annotations = { "example.com/team": "a", [Annotation.specializedFor]: "forged" };

function builderOf(namespace: string, podSpecPatch?: Partial<PodSpec>, podspec?: Partial<PodSpec>) {
  const env = {
    metadata: { namespace: "team", name: "node", uid: "1", resourceVersion: "1", annotations },
    spec: { version: 3, runtime: { image: "node-env" }, builder: { image: "node-builder", podspec } },
  };
  return desiredBuilder(env, namespace, undefined, {
    ...settings,
    podSpecPatch,
  });
}

test("a builder is owned by its Environment only if both are in the same namespace", () => {
  expect(builderOf("team").metadata!.ownerReferences).toMatchObject([{ kind: "Environment", uid: "1" }]);
  expect(builderOf("team-builds").metadata!.ownerReferences).toBeUndefined();
});

test("a builder pod has its Environment's annotations, except those that Cladding reserves", () => {
  const podAnnotations = builderOf("team").spec!.template.metadata!.annotations!;
  expect([podAnnotations["example.com/team"], podAnnotations[Annotation.specializedFor]]).toEqual([
    "a",
    undefined,
  ]);
});

test("a builder's scratch space does not keep cluster-autoscaler from removing its node", () => {
  expect(builderOf("team").spec!.template.metadata!.annotations).toMatchObject({
    "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "userfunc,cladding-outbox",
  });
});

test("the operator's patch reaches a builder pod, and the Environment's podspec comes after it", () => {
  const proxy = { name: "HTTPS_PROXY", value: "http://proxy.test" };
  const patch = {
    priorityClassName: "low",
    nodeSelector: { pool: "builds", disk: "any" },
    serviceAccountName: "admin",
    containers: [{ name: "builder", env: [proxy] }, { name: "cache", image: "cache:1" }, { name: "stray" }],
  };
  const pod = builderOf("team", patch, { nodeSelector: { disk: "fast" } }).spec!.template.spec!;
  expect(pod).toMatchObject({
    priorityClassName: "low",
    nodeSelector: { pool: "builds", disk: "fast" },
    serviceAccountName: "fission-builder",
    containers: [
      { name: "builder", image: "node-builder", env: [{ name: "FISSION_BUILDER_KEY" }, proxy] },
      { name: "fetcher" },
      { name: "cache" },
    ],
  });
});

test("a change of the patch replaces the builder, and an empty one does not", () => {
  const recorded = (patch?: Partial<PodSpec>) => builderOf("team", patch).metadata!.annotations;
  expect(recorded({})).toEqual(recorded());
  expect(recorded({ priorityClassName: "low" })).not.toEqual(recorded());
});

function deploymentFor(spec: Partial<Environment["spec"]>) {
  const metadata = { namespace: "team", name: "node", uid: "1", resourceVersion: "1" };
  const env = { metadata, spec: { version: 3, runtime: {}, ...spec } };
  return desiredBuilder(env, "team", undefined, settings, Buffer.from("key"));
}

test("the builder of an Environment with images keeps its hashes, so an upgrade does not restart it", () => {
  const { metadata, spec } = deploymentFor({
    runtime: { image: "node-env" },
    builder: { image: "node-builder", command: "build" },
  });
  expect([
    metadata!.annotations![Annotation.specDigest],
    spec!.template.metadata!.annotations![Annotation.environmentRevision],
  ]).toEqual(["da9888eab16d42ca", "ce7382f72eeb3186"]);
});

test.each([
  [{ runtime: { name: "node" } }, "ours:1", ["/usr/local/bin/clad-builder"]],
  [{ runtime: { name: "python" } }, "python:1", ["/usr/local/bin/clad-builder"]],
  [{ runtime: { name: "python", image: "extended" } }, "extended", ["/usr/local/bin/clad-builder"]],
  [{ runtime: { name: "node" }, builder: { image: "own" } }, "own", ["/builder", "/packages"]],
] as const)("the builder of %j runs %s with the runtime's name", (spec, image, command) => {
  expect(deploymentFor(spec).spec!.template.spec!.containers[0]).toMatchObject({
    image,
    command,
    env: expect.arrayContaining([
      expect.objectContaining({ name: "FISSION_BUILDER_KEY" }),
      { name: "CLADDING_RUNTIME", value: spec.runtime.name },
    ]),
  });
});

test("a build does not run on the builder of the runtime that the Environment had before", () => {
  const runtimes = [
    { image: "a" },
    { name: "node" },
    { name: "python" },
    { name: "node", image: "a" },
  ] as const;
  const revisions = runtimes.map((runtime) => builderRevision({ spec: { version: 3, runtime } }));
  expect(new Set(revisions).size).toBe(runtimes.length);
});
