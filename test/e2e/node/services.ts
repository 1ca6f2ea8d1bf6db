/** The control plane's Services, which our node reaches as pods do. */
import { isListening } from "../../../src/base/http-client.ts";
import { SECOND } from "../../../src/base/time.ts";
import type { KubeClient } from "../../../src/kube/client.ts";
import { Services } from "../../../src/kube/kinds.ts";
import type { Ref } from "../../../src/kube/objects.ts";
import { eventually } from "../../support/eventually.ts";

/** Those that Fission and we both have. The executor's NetworkPolicy admits no other node than its own. */
const SERVING = [
  "router",
  "router-internal",
  ...(process.env.E2E_ENFORCES_POLICY ? [] : ["executor"]),
  "storagesvc",
];

export async function originOf(kube: KubeClient, ref: Ref): Promise<string> {
  const { spec } = (await kube.get(Services, ref))!;
  return `http://${spec!.clusterIP!}:${spec!.ports![0]!.port}`;
}

/** Helm returns once pods are Ready, and kube-proxy refuses connections until it has heard of that. */
export async function servicesAnswer(kube: KubeClient, namespace: string): Promise<void> {
  for (const name of SERVING) {
    await eventually(async () => {
      const origin = await originOf(kube, { namespace, name });
      // No request is sent, since an unsigned one would be counted as a refusal.
      if (!(await isListening(origin, AbortSignal.timeout(2 * SECOND))))
        throw new Error(`the Service ${name} takes no connection at ${origin}`);
    });
  }
}
