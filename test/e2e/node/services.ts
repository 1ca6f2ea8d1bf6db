/** The control plane's Services, which our node reaches as pods do. */
import { once } from "node:events";
import { connect } from "node:net";
import { SECOND } from "../../../src/base/time.ts";
import type { KubeClient } from "../../../src/kube/client.ts";
import { Services } from "../../../src/kube/kinds.ts";
import type { Ref } from "../../../src/kube/objects.ts";
import { eventually } from "../../support/eventually.ts";

/** Those that Fission and we both have. */
const SERVING = ["router", "router-internal", "executor", "storagesvc"];

async function addressOf(kube: KubeClient, ref: Ref) {
  const { spec } = (await kube.get(Services, ref))!;
  return { host: spec!.clusterIP!, port: spec!.ports![0]!.port };
}

export async function originOf(kube: KubeClient, ref: Ref): Promise<string> {
  const { host, port } = await addressOf(kube, ref);
  return `http://${host}:${port}`;
}

/** Helm returns once pods are Ready, and kube-proxy refuses connections until it has heard of that. */
export async function servicesAnswer(kube: KubeClient, namespace: string): Promise<void> {
  for (const name of SERVING) {
    await eventually(async () => {
      const address = await addressOf(kube, { namespace, name });
      // No request is sent, since an unsigned one would be counted as a refusal.
      const socket = connect({ ...address, signal: AbortSignal.timeout(2 * SECOND) });
      await once(socket, "connect");
      socket.destroy();
    });
  }
}
