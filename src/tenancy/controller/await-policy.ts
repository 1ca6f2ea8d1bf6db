/** Keeps the tenant controller from starting before the admission policy that restricts it is in force. */

import { tenantBinding } from "../../api/rbac-rules.ts";
import { backoff, SECOND, sleepOrAbort } from "../../base/time.ts";
import { hasStatus } from "../../kube/client.ts";
import type { Context } from "../../component/context.ts";

/**
 * Waits until the policy rejects the dry run of a RoleBinding that the controller must never create. Helm
 * creates admission policies last, and the API server takes a moment to apply them.
 */
export async function waitForAdmissionPolicy({ kube, log, signal, controlPlane }: Context) {
  const forbiddenBinding = tenantBinding("router", controlPlane, controlPlane);
  for (let attempt = 1; ; attempt++) {
    signal.throwIfAborted();
    const error: unknown = await kube.apply(forbiddenBinding, { dryRun: "All", signal }).then(
      () => undefined,
      (rejection: unknown) => rejection,
    );
    if (hasStatus(error, 403) && error.message.includes("ValidatingAdmissionPolicy 'cladding-provisioner'"))
      return;
    if (attempt % 10 === 0)
      log.warn("waiting for the ValidatingAdmissionPolicy cladding-provisioner to be in force", { error });
    await sleepOrAbort(backoff(attempt, 50, SECOND), signal);
  }
}
