/**
 * Tells the operator how to isolate tenants after a takeover, which keeps Fission's tenancy mode and network
 * policy.
 */

import { deployedEnvOf } from "../install/tenancy-migration.ts";
import type { KubeClient } from "../kube/client.ts";
import { isStaticMode } from "../component/env.ts";

/** Returns the remaining steps as a numbered list. */
export async function stepsToIsolation(
  kube: KubeClient,
  controlPlane: string,
  signal: AbortSignal,
): Promise<string> {
  const running = (await deployedEnvOf({ kube, signal }, controlPlane, "tenantcontroller")) ?? {};
  const set = [
    isStaticMode(running) && "tenancy.mode=dynamic",
    running.CLADDING_REQUIRE_NAMESPACE_LABEL !== "true" && "tenancy.requireNamespaceLabel=true",
    running.CLADDING_NETWORK_POLICY !== "true" && "networkPolicy.enabled=true",
  ].filter(Boolean);
  const steps = [
    set.length > 0 &&
      "Switch to Cladding's default values, which block direct requests to function pods: " +
        `helm upgrade RELEASE CHART --namespace ${controlPlane} --reset-then-reuse-values --set ${set.join(",")}`,
    'Run "clad tenant audit --probe". It lists what the takeover has granted to each tenant.',
    "Remove the grants that a tenant does not need, for example: " +
      "clad tenant enable -n NS --allow-metadata-service=false --function-pods 200 --concurrent-requests 2000 --archive-bytes 5Gi",
  ].filter(Boolean);
  return ["", "To isolate tenants from each other:", ...steps.map((step, i) => `  ${i + 1}. ${step}`)].join(
    "\n",
  );
}
