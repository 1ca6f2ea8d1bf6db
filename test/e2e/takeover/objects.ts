/**
 * Creates the objects that the test and the load generator both use. They must be valid under Fission's CRDs
 * and Cladding's.
 */

import { createHash } from "node:crypto";
import { ZipFile } from "yazl";
import { Functions, HttpTriggers, Packages, type Fn, type Package } from "../../../src/api/kinds.ts";
import { readLimited } from "../../../src/base/streams.ts";
import type { KubeClient } from "../../../src/kube/client.ts";
import type { Ref } from "../../../src/kube/objects.ts";
import { runBy } from "../../support/deployments.ts";

export const LOAD_IMAGE = "localhost/load:e2e";
export const ENVIRONMENT = "node";

export const pathOf = ({ namespace, name }: Ref) => `/${namespace}/${name}`;

/**
 * Returns the code of a function that responds with the value of `expression`, followed by its pod's name.
 */
export const saying = (expression: string) =>
  `module.exports = async ({ request }) => ({ status: 200, body: ${expression} + " " + process.env.HOSTNAME });`;

export const literal = (content: string | Buffer) =>
  ({ type: "literal", literal: Buffer.from(content).toString("base64") }) as const;

export const stored = (url: string, content: Buffer) =>
  ({
    type: "url",
    url,
    checksum: { type: "sha256", sum: createHash("sha256").update(content).digest("hex") },
  }) as const;

export function zipOf(code: string, ballast?: Buffer): Promise<Buffer> {
  const zip = new ZipFile();
  if (ballast) zip.addBuffer(ballast, "ballast");
  zip.addBuffer(Buffer.from(code), "index.js");
  zip.end();
  return readLimited(zip.outputStream as AsyncIterable<Buffer>);
}

/** Returns a source archive whose function, once built, responds with "built" and `word`. */
export const sourceSaying = async (word: string) => literal(await zipOf(saying(`"UNBUILT ${word}"`)));

export function createPackage(
  kube: KubeClient,
  metadata: Ref,
  archives: Pick<Package["spec"], "source" | "deployment">,
) {
  const environment = { namespace: metadata.namespace, name: ENVIRONMENT };
  return kube.create(Packages, { metadata, spec: { environment, ...archives } });
}

/**
 * Creates a Function from the Package of the same name. One pod can take all of its requests, so a second pod
 * shows a replacement.
 */
export function createFunction(kube: KubeClient, metadata: Ref, spec: Partial<Fn["spec"]> = {}) {
  const { InvokeStrategy } = { ...runBy("poolmgr", { MinScale: 0 }), ...spec };
  return kube.create(Functions, {
    metadata,
    spec: {
      environment: { namespace: metadata.namespace, name: ENVIRONMENT },
      package: { packageref: metadata },
      requestsPerPod: 100,
      functionTimeout: 120,
      idletimeout: 3600,
      ...spec,
      InvokeStrategy: { StrategyType: "execution", ...InvokeStrategy },
    },
  });
}

export const fromZip = (packageref: Ref) => ({ package: { packageref, functionName: "index" } });

export function createRoute(kube: KubeClient, metadata: Ref, relativeurl = pathOf(metadata)) {
  const functionref = { type: "name", name: metadata.name } as const;
  return kube.create(HttpTriggers, { metadata, spec: { functionref, methods: ["GET"], relativeurl } });
}

export async function deleteAll(kube: KubeClient, ref: Ref): Promise<void> {
  for (const kind of [HttpTriggers, Functions, Packages]) await kube.delete(kind, ref);
}
