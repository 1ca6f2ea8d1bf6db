/** Helpers for the tests of routes, triggers and canaries that name a version or an alias. */

import { expect } from "vitest";
import { FunctionAliases, Functions, Packages, type Fn, type FunctionAlias } from "../../src/api/kinds.ts";
import { publish } from "../../src/api/versions/publish.ts";
import type { Ref } from "../../src/kube/objects.ts";
import type { TestCluster } from "./cluster.ts";
import { eventually } from "./eventually.ts";

/** Gives a deployed function new code, and a patch of its spec. */
export async function setCode({ kube }: TestCluster, fn: Ref, code: string, spec: Partial<Fn["spec"]> = {}) {
  await kube.patch(Packages, fn, { spec: { deployment: { literal: Buffer.from(code).toString("base64") } } });
  await kube.patch(Functions, fn, { spec });
}

/** Publishes the function as it is, or with new code. */
export async function publishCode(cluster: TestCluster, fn: Ref, code?: string, spec?: Partial<Fn["spec"]>) {
  if (code) await setCode(cluster, fn, code, spec);
  await eventually(async () => expect((await publish(cluster.kube, fn)).outcome).not.toBe("blocked"));
}

export function createAlias({ kube }: TestCluster, metadata: Ref, spec: FunctionAlias["spec"]) {
  return kube.create(FunctionAliases, { metadata, spec });
}
