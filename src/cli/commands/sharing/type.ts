/** Changes the type of a Secret. */

import { messageOf, UserError } from "../../../base/errors.ts";
import { withRetry } from "../../../base/http-client.ts";
import { SECOND } from "../../../base/time.ts";
import { hasStatus, ignoreStatus, isRejectedByApiServer, type KubeClient } from "../../../kube/client.ts";
import { Secrets } from "../../../kube/kinds.ts";
import { refOf, type Stored } from "../../../kube/objects.ts";
import { summarize, placeholdersFor } from "../../../propagation/summary.ts";
import { SECRETS, type SharedObject } from "../../../propagation/shared-kinds.ts";

/** Deletes a Secret and creates it again with another type, because Kubernetes cannot change a type. */
export async function replaceWithType(
  kube: KubeClient,
  secret: Stored<SharedObject>,
  type: string,
): Promise<void> {
  const { name, namespace, labels, annotations, ownerReferences, finalizers, uid, resourceVersion } =
    secret.metadata;
  const unchanged = (cause: string) =>
    new UserError(`Secret "${name}" cannot be replaced, and is unchanged. ${cause}`);
  if (finalizers?.length) throw unchanged(`Remove its finalizer ${finalizers[0]} first.`);
  if (summarize(SECRETS, secret).isProtected) throw unchanged("Choose another name.");
  const replacement = {
    metadata: { name, namespace, labels, annotations, ownerReferences },
    type,
    immutable: secret.immutable,
    data: { ...placeholdersFor(type), ...secret.data },
  };
  // The API server reports a name conflict only after every other check has passed, so a 409 means valid.
  await kube
    .create(Secrets, replacement, { dryRun: "All" })
    .catch(ignoreStatus(409))
    .catch((error: unknown) => Promise.reject(unchanged(messageOf(error))));
  await kube.delete(Secrets, refOf(secret), { uid, resourceVersion });
  await withRetry(() => kube.create(Secrets, replacement), {
    retryForMs: 30 * SECOND,
    isRetryable: (error) => !isRejectedByApiServer(error) && !hasStatus(error, 409),
  });
}
