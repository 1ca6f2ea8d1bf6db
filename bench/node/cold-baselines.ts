/**
 * Measures the baselines of a cold start. Each measurement consumes a warm pod, and writes to its volumes
 * from the node.
 */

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
import { CODE, TENANT, type Platform } from "./platform.ts";

interface WarmPod {
  runtime: string;
  volume: (name: string) => string;
}

async function withWarmPod(
  platform: Platform,
  pool: number,
  time: (pod: WarmPod) => Promise<number>,
): Promise<number> {
  const [pod] = await platform.waitUntilSettled(pool);
  if (!pod) throw new Error("the pool is empty");
  const elapsed = await time({
    runtime: `http://${pod.status?.podIP}:${Port.runtime}`,
    volume: (name) => `/var/lib/kubelet/pods/${pod.metadata.uid}/volumes/kubernetes.io~empty-dir/${name}`,
  });
  await platform.cluster.kube.delete(Pods, refOf(pod), { gracePeriodSeconds: 1 });
  return elapsed;
}

/**
 * Times the part that no platform can avoid: a warm runtime loads code that is already in place, and responds
 * once.
 */
export function runtimeAlone(platform: Platform, pool: number): Promise<number> {
  return withWarmPod(platform, pool, ({ runtime, volume }) => {
    writeFileSync(join(volume("userfunc"), "user"), CODE);
    return timed(async () => {
      await request(runtime, "/specialize", { method: "POST" });
      await platform.call("/", runtime);
    });
  });
}

/**
 * Times a cold start without the router, executor and fetcher. One process, with its code compiled and its
 * connections open, downloads the function, tells the runtime to load it, and calls it.
 */
export async function minimalClient(platform: Platform, pool: number, name: string): Promise<number> {
  const { kube } = platform.cluster;
  const controlPlane = platform.config.product;
  const ref = { namespace: TENANT, name };
  const [fn, env, pkg] = await Promise.all([
    kube.get(Functions, ref),
    kube.get(Environments, { namespace: TENANT, name: ENVIRONMENT }),
    kube.get(Packages, ref),
  ]);
  if (!fn || !env) throw new Error(`${name} is not deployed`);
  const { url, checksum } = pkg?.spec.deployment ?? {};
  const download = url ? { url, checksum } : undefined;
  const specializeRequest = directRequest({ fn, env, revision: "", download }, controlPlane);
  const { origin, signer } = await platform.storage();
  const addresses = { ...clusterResolver, service: () => origin };

  return withWarmPod(platform, pool, ({ runtime, volume }) => {
    const dirs = { code: volume("userfunc"), secrets: volume("secrets"), configMaps: volume("configmaps") };
    const signal = AbortSignal.timeout(MINUTE);
    return timed(async () => {
      await fetchAll(
        { kube, addresses, keys: () => [signer.key], dirs, namespace: TENANT, controlPlane },
        specializeRequest,
        signal,
      );
      await loadIntoRuntime(
        { addresses: { ...addresses, sibling: () => runtime }, dirs },
        specializeRequest,
        signal,
      );
      await platform.call("/", runtime);
    });
  });
}
