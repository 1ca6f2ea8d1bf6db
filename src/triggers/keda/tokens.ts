/**
 * Manages the tokens with which connectors authenticate to the router. All of a tenant's tokens are entries
 * of one Secret. The router reads each token's hash from the grants in the trigger's status.
 */

import { randomBytes } from "node:crypto";
import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { QueueTrigger } from "../../api/kinds.ts";
import { CONNECTOR_TOKENS } from "../../api/names.ts";
import { containsFields } from "../../base/data.ts";
import { manifest, Secrets } from "../../kube/kinds.ts";
import { secretValue, type Ref } from "../../kube/objects.ts";
import type { WriteContext } from "../../kube/children.ts";

export type ConnectorGrant = NonNullable<NonNullable<QueueTrigger["status"]>["connectorGrants"]>[number];

const MAX_GRANTS = 8;

export async function ensureToken({ kube, signal }: WriteContext, { namespace, name }: Ref): Promise<string> {
  const ref = { namespace, name: CONNECTOR_TOKENS };
  const secret = await kube.get(Secrets, ref, { signal });
  const existing = secretValue(secret, name)?.toString() ?? "";
  if (/^[0-9a-f]{64}$/.test(existing)) return existing;

  // The Secret is created with an apply, because RBAC cannot restrict the `create` verb to one name.
  if (!secret) await kube.apply(manifest(Secrets, { metadata: ref }), { signal });
  const token = randomBytes(32).toString("hex");
  await kube.patch(Secrets, ref, { data: { [name]: Buffer.from(token).toString("base64") } }, { signal });
  return token;
}

export async function deleteToken({ kube, signal }: WriteContext, { namespace, name }: Ref): Promise<void> {
  const ref = { namespace, name: CONNECTOR_TOKENS };
  if (secretValue(await kube.get(Secrets, ref, { signal }), name))
    await kube.patch(Secrets, ref, { data: { [name]: null } }, { signal });
}

/**
 * Returns the grants to publish. Pods of an earlier template keep their token and function until they are
 * replaced.
 */
export function grantsDuringRollout(
  desired: ConnectorGrant,
  earlier: ConnectorGrant[],
  hasOldPods: boolean,
): ConnectorGrant[] {
  const others = hasOldPods ? earlier.filter((each) => !containsFields(each, desired)) : [];
  // The list is capped, and the oldest grants are kept, because a stuck rollout leaves the oldest pods
  // running.
  return [desired, ...others.slice(1 - MAX_GRANTS)];
}

export function hasRolledOut({ metadata, status = {} }: Deployment): boolean {
  return status.observedGeneration === metadata?.generation && status.updatedReplicas === status.replicas;
}
