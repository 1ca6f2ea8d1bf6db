/** Connects to the control plane's Services from the first node, as a pod would. */

import { isListening } from "../../../src/base/http-client.ts";
import { SECOND } from "../../../src/base/time.ts";
import type { KubeClient } from "../../../src/kube/client.ts";
import { Services } from "../../../src/kube/kinds.ts";
import type { Ref } from "../../../src/kube/objects.ts";
import { eventually } from "../../support/eventually.ts";

/**
 * The Services that both Fission and Cladding have. The executor is left out if NetworkPolicy is enforced,
 * because it then admits only its own node.
 */
const SERVICE_NAMES = [
  "router",
  "router-internal",
  ...(process.env.E2E_ENFORCES_POLICY ? [] : ["executor"]),
  "storagesvc",
];

export async function originOf(kube: KubeClient, ref: Ref): Promise<string> {
  const { spec } = (await kube.get(Services, ref))!;
  return `http://${spec!.clusterIP!}:${spec!.ports![0]!.port}`;
}

/**
 * Waits until the Services accept connections. Helm returns when pods are Ready, but kube-proxy updates
 * later.
 */
export async function waitForServices(kube: KubeClient, namespace: string): Promise<void> {
  for (const name of SERVICE_NAMES) {
    await eventually(async () => {
      const origin = await originOf(kube, { namespace, name });
      // Only connect, because an unsigned request would be counted as an authentication failure.
      if (!(await isListening(origin, AbortSignal.timeout(2 * SECOND))))
        throw new Error(`the Service ${name} takes no connection at ${origin}`);
    });
  }
}
