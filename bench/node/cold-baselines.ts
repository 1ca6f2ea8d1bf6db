/** Baselines of a cold start. Each uses up a waiting pod, whose volumes this process writes from the node's side. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Environments, Functions, Packages } from "../../src/api/kinds.ts";
import { Port } from "../../src/api/names.ts";
import { MINUTE } from "../../src/base/time.ts";
import { directRequest } from "../../src/executor/pod/specialize-request.ts";
import { fetchAll } from "../../src/fetcher/fetch.ts";
import { loadIntoRuntime } from "../../src/fetcher/runtime-client.ts";
import { Pods } from "../../src/kube/kinds.ts";
import { clusterResolver } from "../../src/kube/address-resolver.ts";
import { refOf } from "../../src/kube/objects.ts";
import { ENVIRONMENT } from "../../test/e2e/takeover/objects.ts";
import { request } from "../../test/support/load.ts";
import { timed } from "../report.ts";
import { CODE, TENANT, type Side } from "./platform.ts";

interface WaitingPod {
  runtime: string;
  volume: (name: string) => string;
}

async function useUp(side: Side, pool: number, time: (pod: WaitingPod) => Promise<number>): Promise<number> {
  const [pod] = await side.settled(pool);
  if (!pod) throw new Error("the pool is empty");
  const elapsed = await time({
    runtime: `http://${pod.status?.podIP}:${Port.runtime}`,
    volume: (name) => `/var/lib/kubelet/pods/${pod.metadata.uid}/volumes/kubernetes.io~empty-dir/${name}`,
  });
  await side.cluster.kube.delete(Pods, refOf(pod), { gracePeriodSeconds: 1 });
  return elapsed;
}

/** What no platform can save: a waiting runtime loads code that is already in place, and answers once. */
export function runtimeAlone(side: Side, pool: number): Promise<number> {
  return useUp(side, pool, ({ runtime, volume }) => {
    writeFileSync(join(volume("userfunc"), "user"), CODE);
    return timed(async () => {
      await request(runtime, "/specialize", { method: "POST" });
      await side.call("/", runtime);
    });
  });
}

/**
 * What is left if router, executor and fetcher cost nothing. One process, with its code compiled and its connections
 * open, fetches the function, has it loaded, and calls it.
 */
export async function bareSteps(side: Side, pool: number, name: string): Promise<number> {
  const { kube } = side.cluster;
  const controlPlane = side.entrant.platform;
  const ref = { namespace: TENANT, name };
  const [fn, env, pkg] = await Promise.all([
    kube.get(Functions, ref),
    kube.get(Environments, { namespace: TENANT, name: ENVIRONMENT }),
    kube.get(Packages, ref),
  ]);
  if (!fn || !env) throw new Error(`${name} is not deployed`);
  const { url, checksum } = pkg?.spec.deployment ?? {};
  const download = url ? { url, checksum } : undefined;
  const order = directRequest({ fn, env, revision: "", download }, controlPlane);
  const { origin, signer } = await side.storage();
  const addresses = { ...clusterResolver, service: () => origin };

  return useUp(side, pool, ({ runtime, volume }) => {
    const dirs = { code: volume("userfunc"), secrets: volume("secrets"), configMaps: volume("configmaps") };
    const signal = AbortSignal.timeout(MINUTE);
    return timed(async () => {
      await fetchAll(
        { kube, addresses, keys: () => [signer.key], dirs, namespace: TENANT, controlPlane },
        order,
        signal,
      );
      await loadIntoRuntime({ addresses: { ...addresses, sibling: () => runtime }, dirs }, order, signal);
      await side.call("/", runtime);
    });
  });
}
