import type { Deployment } from "kubernetes-types/apps/v1.js";
import { expect, test } from "vitest";
import { settings } from "../../../test/support/pod-settings.ts";
import { transformDeployment } from "../../api/transforms.ts";
import type { Stored } from "../../kube/objects.ts";
import { desiredDeployment } from "./desired.ts";

const metadata = { namespace: "ns", name: "f", uid: "1", resourceVersion: "1" };

function desired(revision: string, current?: object, image = "ghcr.io/fission/python-env") {
  const InvokeStrategy = { ExecutionStrategy: { ExecutorType: "newdeploy" as const } };
  const fn = { metadata, spec: { environment: {}, package: {}, InvokeStrategy } };
  const env = { metadata, spec: { version: 3, runtime: { image } } };
  const cached = current && transformDeployment(structuredClone(current) as Stored<Deployment>);
  return desiredDeployment({ fn, env, revision }, "ns", cached, settings);
}

const namesImage = (deployment: object) => /fissionImage|fission-image/.test(JSON.stringify(deployment));

test("a fetcher is told of Fission's image only in a template that is new or changes anyway", () => {
  const existing = desired("a", undefined, "own");
  expect(namesImage(desired("a", existing))).toBe(false);
  const changed = desired("b", existing);
  expect([changed, desired("a")].map(namesImage)).toEqual([true, true]);
  expect(desired("b", changed)).toEqual(changed);
});
