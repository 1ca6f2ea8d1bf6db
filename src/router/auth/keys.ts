/** Checks the credential of a route whose `auth.type` is `key`. */

import type { HttpTrigger, HttpTriggerKey } from "../../api/kinds.ts";
import { bareMetadata } from "../../api/transforms.ts";
import { sha256 } from "../../base/data.ts";
import type { Cache } from "../../kube/cache.ts";
import { keyOf, namespaceOf, type Ref, type Stored } from "../../kube/objects.ts";
import { refused, type AuthCheck } from "./check.ts";

/** Tells the function the name of the HTTPTriggerKey that the caller has used. */
const KEY_HEADER = "X-Fission-Auth-Key";

export function triggerOf(key: Stored<HttpTriggerKey>): Ref {
  return { namespace: namespaceOf(key), name: key.spec.trigger };
}

/** Returns the check. A key is random and 256 bits long, so a fast hash is enough to keep it secret. */
export function keyCheck(keys: Cache<HttpTriggerKey>, triggers: Cache<HttpTrigger>): AuthCheck {
  const keysFor = keys.index((key) => [`${keyOf(triggerOf(key))} ${key.spec.sha256}`]);
  return (token, { trigger }) => {
    const key = keysFor(`${keyOf(trigger)} ${sha256(token)}`).find(
      (each) => !isRevoked(each, triggers.get(trigger)),
    );
    return key ? { ok: true, headers: [KEY_HEADER, key.metadata.name] } : refused("credential_invalid");
  };
}

/** Returns whether the key is being deleted, or belongs to an earlier trigger of the same name and so will be. */
function isRevoked({ metadata }: Stored<HttpTriggerKey>, trigger: Stored<HttpTrigger> | undefined): boolean {
  const owner = metadata.ownerReferences?.find(({ kind }) => kind === "HTTPTrigger");
  return (
    metadata.deletionTimestamp !== undefined || (owner !== undefined && owner.uid !== trigger?.metadata.uid)
  );
}

export function transformKey(key: Stored<HttpTriggerKey>): Stored<HttpTriggerKey> {
  const { metadata, spec, status } = key;
  return {
    metadata: { ...bareMetadata(key), ownerReferences: metadata.ownerReferences },
    spec: { trigger: spec.trigger, sha256: spec.sha256 },
    status,
  };
}
