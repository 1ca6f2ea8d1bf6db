/** Reads the history of a Helm release from the Secrets in which Helm stores it. */

import { gunzipSync } from "node:zlib";
import { z } from "zod";
import { parseJson } from "../../base/data.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Secrets } from "../../kube/kinds.ts";
import { secretValue, selector, type Stored } from "../../kube/objects.ts";
import { HELM_NAMESPACE, HELM_RELEASE } from "../discover.ts";
import { listAll } from "../objects.ts";

const revisionSchema = z.object({
  name: z.string(),
  namespace: z.string(),
  version: z.int(),
  info: z.object({ status: z.string() }),
  chart: z.object({ metadata: z.object({ name: z.string(), version: z.string() }) }),
  /** The values that the user gave. */
  config: z.record(z.string(), z.unknown()).nullish(),
  /** "ssa" for server-side apply. Helm 3 does not write this field. */
  apply_method: z.string().nullish(),
});

export type HelmRevision = z.infer<typeof revisionSchema>;

/**
 * Returns the revisions of the release that an object belongs to, latest first. There are none under Argo CD,
 * which writes no Helm Secrets.
 */
export async function revisionsOf(kube: KubeClient, { metadata }: Stored): Promise<HelmRevision[]> {
  const { [HELM_RELEASE]: name, [HELM_NAMESPACE]: namespace } = metadata.annotations ?? {};
  if (!name || !namespace) return [];
  const secrets = await listAll(kube, Secrets, {
    namespace,
    labelSelector: selector({ owner: "helm", name }),
  });
  return secrets
    .flatMap((secret) => decodeRevision(secretValue(secret, "release")) ?? [])
    .sort((a, b) => b.version - a.version);
}

function decodeRevision(stored: Buffer | undefined): HelmRevision | undefined {
  try {
    return revisionSchema.parse(parseJson(gunzipSync(Buffer.from(String(stored), "base64"))));
  } catch {
    return undefined;
  }
}
