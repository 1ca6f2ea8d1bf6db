import type { Secret } from "kubernetes-types/core/v1.js";
import { messageOf, UserError } from "../../../base/errors.ts";
import { withRetry } from "../../../base/http-client.ts";
import { SECOND } from "../../../base/time.ts";
import { hasStatus, ignoreStatus, isRejectedByApiServer, type KubeClient } from "../../../kube/client.ts";
import { Secrets } from "../../../kube/kinds.ts";
import { refOf, type Stored } from "../../../kube/objects.ts";
import { contentOf, placeholdersFor } from "../../../propagation/secret-digest.ts";

/** Kubernetes cannot change a Secret's type, so this deletes the Secret and creates it again with all else as it was. */
export async function replaceWithType(kube: KubeClient, secret: Stored<Secret>, type: string): Promise<void> {
  const { name, namespace, labels, annotations, ownerReferences, finalizers, uid, resourceVersion } =
    secret.metadata;
  const unchanged = (cause: string) =>
    new UserError(`Secret "${name}" cannot be replaced, and is unchanged. ${cause}`);
  if (finalizers?.length) throw unchanged(`Remove its finalizer ${finalizers[0]} first.`);
  if (contentOf(secret).isProtected) throw unchanged("Choose another name.");
  const replacement = {
    metadata: { name, namespace, labels, annotations, ownerReferences },
    type,
    immutable: secret.immutable,
    data: { ...placeholdersFor(type), ...secret.data },
  };
  // The API server finds that the name is taken only after the object has passed every other check.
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
