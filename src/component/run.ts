/** Runs one component as a process: health probes, keys, the tenant set, leader election and graceful shutdown. */

import { hostname } from "node:os";
import {
  accountName,
  authEnabled,
  KEYED_COMPONENTS,
  Path,
  Port,
  STANDBY_FLAG,
  type Component,
} from "../api/names.ts";
import type { LedgerOptions } from "../api/ledger.ts";
import type { MasterKeyring } from "../auth/keyring.ts";
import { messageOf, UserError } from "../base/errors.ts";
import { sendOk, listen, routes, sendText } from "../base/http-server.ts";
import { stdoutLogger } from "../base/log.ts";
import { Metrics } from "../base/metrics.ts";
import { mountedPath } from "../base/pod-root.ts";
import { linkedAbortController, terminationSignal, whenAborted } from "../base/time.ts";
import { VERSION } from "../base/version.ts";
import { KubeClient } from "../kube/client.ts";
import { inCluster } from "../kube/rest-config.ts";
import { LeaderElector } from "../kube/leader-election.ts";
import { resolverFromEnvironment } from "../kube/address-resolver.ts";
import type { Context, ElectedContext, FissionView, RunningComponent } from "./context.ts";
import { healthRoutes } from "./health-routes.ts";
import { ComponentKeys } from "./keys.ts";
import { TenantSet } from "../tenancy/tenant-set.ts";
import { tenancySource, tenantDefaults, textSetting, unsignedUntil } from "./env.ts";
import { exitAfter } from "./exit.ts";

/**
 * Coordinates a component with the Fission component that it replaces. It resolves when the component may start, which
 * outside a takeover is as soon as its caches have synced. `takeover/runtime/` implements it, and `bin/` passes it in.
 */
export type TakeoverHooks<F extends FissionView> = (
  component: Component,
  options: LedgerOptions,
  keys: MasterKeyring | undefined,
) => Promise<{
  fission: F;
  /** Runs `runElection` whenever this component may be the leader, until `signal` aborts. */
  whileMayLead: (signal: AbortSignal, runElection: (signal: AbortSignal) => Promise<void>) => Promise<void>;
}>;

/** A component to run. The propagator has no keys, and replaces no Fission component. */
type ComponentDefinition<F extends FissionView> =
  | { component: "propagator"; start(context: Context): Promise<RunningComponent> }
  | {
      component: Exclude<Component, "propagator">;
      takeover: TakeoverHooks<F>;
      start(context: ElectedContext & { fission: F }): Promise<RunningComponent>;
    };

/** Runs a component until SIGTERM. The pod is ready once its caches have synced, whether or not it is the leader. */
export function serve<F extends FissionView>(definition: ComponentDefinition<F>): Promise<void> {
  return exitAfter(() => run(definition), messageOf);
}

async function run<F extends FissionView>(definition: ComponentDefinition<F>): Promise<void> {
  const { component } = definition;
  const cluster = inCluster();
  if (!cluster)
    throw new UserError('"clad serve" runs in a pod. To run Cladding on this machine, use "clad local up".');

  const stopping = terminationSignal();
  const lifetime = linkedAbortController();
  const log = stdoutLogger.with({ component });
  const kube = KubeClient.connect(cluster);
  const addresses = resolverFromEnvironment();
  const base = { kube, log, addresses, signal: lifetime.signal, controlPlane: cluster.namespace };
  const metrics = new Metrics().withProcess();
  const keySource = { dir: mountedPath(Path.keys), unsignedUntil: unsignedUntil() };
  const componentKeys = KEYED_COMPONENTS.includes(component)
    ? new ComponentKeys(base, authEnabled() ? keySource : undefined, () => tenants.identities)
    : undefined;
  componentKeys?.registerMetrics(metrics, component);
  if (!authEnabled()) log.warn("internal authentication is off: unsigned requests are accepted");
  else if (componentKeys?.acceptsUnsigned)
    log.warn("internal authentication is being turned on: unsigned requests are still accepted");

  const tenants: TenantSet = new TenantSet({
    ...base,
    source: tenancySource(),
    defaults: tenantDefaults(),
    authEnabled: authEnabled(),
  });
  let ready: RunningComponent | undefined = undefined;
  const isReady = () => ready !== undefined && !stopping.aborted;
  metrics.gauge(
    "cladding_ready",
    "1 while this process is ready.",
    () => [[{ component, version: VERSION }, Number(isReady())]],
    ["component", "version"],
  );
  const probes = routes({
    ...healthRoutes({ ...base, tenants, metrics }, () => ready),
    ...componentKeys?.routes(() => ready),
    "GET /healthz": sendOk,
    "GET /readyz": (_, response) => sendText(response, isReady() ? 200 : 503, ""),
  });
  await listen(addresses.bind(Port.health), probes, log);

  const lease = { namespace: cluster.namespace, name: accountName(component) };
  const election = new LeaderElector({ kube, log, lease, identity: textSetting("POD_NAME", hostname()) });
  const start = async () => {
    // The tenant controller provisions the tenants that the set waits for, so it reads them from its own
    // cache.
    if (component !== "tenantcontroller") await tenants.start();
    if (definition.component === "propagator")
      return { running: await definition.start({ ...base, tenants, metrics }) };
    if (!componentKeys) throw new Error(`${component} has no keys`);

    const { keyring: keys, epochs } = componentKeys;
    const [{ fission, whileMayLead }] = await Promise.all([
      definition.takeover(component, base, keys),
      epochs.informer.whenSynced(),
    ]);
    const context = { ...base, tenants, metrics, keys, epochs, fission, election };
    return { running: await definition.start(context), whileMayLead };
  };
  const started = await Promise.race([start(), whenAborted(stopping)]);
  if (!started) return;

  const { running, whileMayLead } = started;
  ready = running;
  tenants.health.start();
  log.info("ready");
  const mayLead = running.onStartedLeading !== undefined && !process.argv.includes(STANDBY_FLAG);
  const runElection = (signal: AbortSignal) =>
    mayLead
      ? election.run(signal, (leaderSignal) => running.onStartedLeading?.(leaderSignal))
      : whenAborted(signal);
  // The Lease is released before `stop`, so that another replica can lead while this one finishes its
  // requests.
  await (whileMayLead ? whileMayLead(stopping, runElection) : runElection(stopping));
  await running.stop?.();
  lifetime.abort();
  log.info("stopped");
}
