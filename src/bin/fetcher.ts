/**
 * The entry point of the fetcher, which is the sidecar of every function pod and builder pod. It has its own
 * small bundle, because a cluster runs many copies.
 */

import { writeFileSync } from "node:fs";
import {
  authEnabled,
  BUILDER_VARIABLE,
  Path,
  Port,
  STARTUP_VARIABLE,
  TENANT_VARIABLE,
} from "../api/names.ts";
import type { StartupRequest } from "../api/protocol.ts";
import { tenantKeyring } from "../auth/keyring.ts";
import { isListening } from "../base/http-client.ts";
import { listen } from "../base/http-server.ts";
import { stdoutLogger } from "../base/log.ts";
import { optimizeForMemory } from "../base/v8-flags.ts";
import { mountedPath } from "../base/pod-root.ts";
import { poll, terminationSignal, whenAborted } from "../base/time.ts";
import { KubeClient } from "../kube/client.ts";
import { inCluster } from "../kube/rest-config.ts";
import { resolverFromEnvironment } from "../kube/address-resolver.ts";
import { createDrainWaiter } from "../fetcher/drain.ts";
import { fetcherRoutes } from "../fetcher/server.ts";
import { createStartupLoader, terminationMessage } from "../fetcher/startup-loader.ts";
import { TokenFiles } from "../fetcher/token-files.ts";
import { warmUp } from "../fetcher/warm-up.ts";
import { supervisorClient } from "../fetcher/workers/supervisor-client.ts";
import { WORKERS_VARIABLE } from "../api/worker-protocol.ts";
import { shrinkHeapWhenIdle } from "../base/garbage-collection.ts";

optimizeForMemory();
shrinkHeapWhenIdle();
let log = stdoutLogger.with({ component: "fetcher" });

/**
 * Exits with a termination message that the executor reads. The kubelet restarts the container with backoff.
 */
function exitWithError(error: unknown): never {
  const message = terminationMessage(error);
  log.error("cannot load the function", { reason: message.split(":")[0] });
  writeFileSync(mountedPath(Path.terminationMessage), message);
  process.exit(1);
}

async function run(): Promise<void> {
  const termination = terminationSignal();
  const controlPlane = process.env.FISSION_NAMESPACE;
  const cluster = inCluster();
  if (!cluster || !controlPlane) throw new Error("the fetcher runs in a pod, with FISSION_NAMESPACE set");
  const tenant = process.env[TENANT_VARIABLE] ?? cluster.namespace;
  log = log.with({ tenant });

  const addresses = resolverFromEnvironment();
  const fetcher = {
    kube: KubeClient.connect(cluster),
    keys: authEnabled() ? tenantKeyring(mountedPath(Path.keys)) : undefined,
    dirs: {
      code: mountedPath(Path.code),
      secrets: mountedPath(Path.secrets),
      configMaps: mountedPath(Path.configMaps),
    },
    namespace: tenant,
    controlPlane,
    addresses,
    hasWorkers: WORKERS_VARIABLE in process.env,
  };
  const inBuilder = BUILDER_VARIABLE in process.env;
  const servingPorts = async () => {
    if (!fetcher.hasWorkers) return [addresses.bind(Port.runtime).port];
    const report = await supervisorClient(addresses)
      .report()
      .catch(() => undefined);
    return report?.workers.map(({ port }) => port) ?? [];
  };
  const drained = inBuilder ? () => Promise.resolve() : createDrainWaiter(servingPorts);
  const startupRequest = JSON.parse(process.env[STARTUP_VARIABLE] || "null") as StartupRequest | null;
  const tokens = new TokenFiles(fetcher, log);
  if (startupRequest) tokens.add(startupRequest);
  else if (!inBuilder) tokens.resume();
  const loader = startupRequest ? createStartupLoader(fetcher, startupRequest) : undefined;
  const loaded = loader && (() => loader().catch(exitWithError));
  void loaded?.();
  const handler = inBuilder
    ? (await import("../fetcher/builder-routes.ts")).buildRoutes(fetcher, {
        dir: mountedPath(Path.packages),
        outbox: mountedPath(Path.outbox),
      })
    : fetcherRoutes(fetcher, { drained, loaded }, tokens, log);
  // The executor sends a load as soon as the fetcher listens.
  if (fetcher.hasWorkers) {
    const hasSupervisor = () => termination.aborted || isListening(addresses.sibling(Port.runtime));
    await poll(hasSupervisor, { timeoutMs: Infinity, everyMs: 20 });
  }
  const listener = await listen(addresses.bind(Port.fetcher), handler, log);
  if (!inBuilder && !loader) void warmUp(fetcher);
  await whenAborted(termination);
  // The fetcher gets SIGTERM when the runtime's preStop hook starts. That hook calls the fetcher, so it must
  // keep serving.
  await drained();
  await listener.close();
  process.exit(0);
}

run().catch((error: unknown) => {
  log.error("cannot run", { error });
  process.exit(1);
});
