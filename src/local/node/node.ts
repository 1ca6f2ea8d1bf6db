/** Replaces the kubelet in the embedded cluster. */

import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Pod } from "kubernetes-types/core/v1.js";
import { linkedAbortController, SECOND } from "../../base/time.ts";
import { VERSION } from "../../base/version.ts";
import { timestamp } from "../../kube/conditions.ts";
import { manifest, Nodes, Pods } from "../../kube/kinds.ts";
import { listAndWatch } from "../../kube/reflector.ts";
import { LOOPBACK } from "../../kube/address-resolver.ts";
import { clusterRef, isDeleting, keyOf, refOf, type Stored } from "../../kube/objects.ts";
import { PODS_PER_NODE } from "../ports.ts";
import type { NodeContext } from "./context.ts";
import { serveLogs } from "./log-server.ts";
import { PodProcesses } from "./pod.ts";

export const NODE_NAME = "local";

/** Registers a Node, and runs the pods that are scheduled to it as local processes. */
export async function startNode(node: NodeContext, signal: AbortSignal): Promise<{ stop(): Promise<void> }> {
  const pods = new Map<string, PodProcesses>();
  const watching = linkedAbortController(signal);

  const change = (pod: Stored<Pod>, deleted: boolean) => {
    const { uid, deletionGracePeriodSeconds = 0 } = pod.metadata;
    if (deleted)
      return void pods
        .get(uid)
        ?.forceStop()
        .then(() => pods.delete(uid));
    const processes = pods.get(uid) ?? new PodProcesses(pod, node);
    pods.set(uid, processes);
    processes.updateAnnotations(pod);
    if (isDeleting(pod)) processes.terminate(deletionGracePeriodSeconds * SECOND);
  };
  const replace = ({ items }: { items: Stored<Pod>[] }) => {
    const listed = new Set(items.map((pod) => pod.metadata.uid));
    for (const [uid, { pod }] of pods) if (!listed.has(uid)) change(pod, true);
    for (const pod of items) change(pod, false);
  };
  const health = (error: unknown) => void (error && node.log.warn("cannot watch pods", { error }));

  // Node.js searches parent folders for a package.json to tell CommonJS from ESM. This file ends the search.
  await writeFile(join(node.dir, "pods", "package.json"), "{}\n");
  await register(node, signal);
  const server = await serveLogs(node, (ref, container) =>
    [...pods.values()]
      .findLast(({ pod }) => keyOf(refOf(pod)) === keyOf(ref))
      ?.containers.find(({ status }) => status.name === container),
  );
  const source = { kube: node.kube, kind: Pods, scope: { fieldSelector: `spec.nodeName=${NODE_NAME}` } };
  void listAndWatch(source, { replace, change, health }, watching.signal);

  return {
    async stop() {
      watching.abort();
      server.close().closeAllConnections();
      await Promise.all([...pods.values()].map((processes) => processes.forceStop()));
    },
  };
}

async function register({ kube, ports }: NodeContext, signal: AbortSignal): Promise<void> {
  const labels = { "kubernetes.io/hostname": NODE_NAME, "kubernetes.io/os": "linux" };
  // Resource requests are not enforced here, so report enough capacity for any pod.
  const capacity = { cpu: "1000", memory: "4Ti", "ephemeral-storage": "4Ti", pods: String(PODS_PER_NODE) };
  const now = timestamp(new Date());
  const status = {
    capacity,
    allocatable: capacity,
    addresses: [{ type: "InternalIP", address: LOOPBACK }],
    daemonEndpoints: { kubeletEndpoint: { Port: ports.node } },
    conditions: [
      { type: "Ready", status: "True", reason: "NodeReady", lastHeartbeatTime: now, lastTransitionTime: now },
    ],
    nodeInfo: { kubeletVersion: `cladding-${VERSION}`, containerRuntimeVersion: "process://1" },
  };
  await kube.apply(manifest(Nodes, { metadata: { name: NODE_NAME, labels } }), { signal });
  await kube.patch(Nodes, clusterRef(NODE_NAME), { status }, { subresource: "status", signal });
  // A new Node has the not-ready taint, and the node lifecycle controller that would remove it is disabled.
  await kube.patch(Nodes, clusterRef(NODE_NAME), { spec: { taints: null } }, { signal });
}
