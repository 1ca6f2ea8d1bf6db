import { environmentOf, functionOf, isReady, stateOf, trimPod } from "../api/function-pods.ts";
import { Environments, Functions, Packages } from "../api/kinds.ts";
import { Label, Port } from "../api/names.ts";
import { listen } from "../base/http-server.ts";
import { onAbort } from "../base/time.ts";
import { writeStatus } from "../kube/conditions.ts";
import { Informer } from "../kube/informer.ts";
import { ConfigMaps, Pods, Secrets } from "../kube/kinds.ts";
import { keyOf, refOf, type Kind, type Ref, type Stored } from "../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../kube/work-queue.ts";
import type { ElectedContext, Running } from "../tenancy/component.ts";
import { Inventory } from "./inventory.ts";
import { SYNCING } from "./plan.ts";
import { PodActions } from "./pod-actions.ts";
import type { PodSettings } from "../api/pods/fetcher.ts";
import { environmentReconciler } from "./pool/reconcile.ts";
import { reap } from "./reaper.ts";
import { Scaler } from "./scaler.ts";
import { executorRoutes } from "./server.ts";
import { functionVerdict, situationOf } from "./situation.ts";
import { Usage } from "./usage.ts";

/** Keeps warm pools, turns their pods into function pods on demand, and takes those away when they are idle. */
export async function startExecutor(context: ElectedContext, settings: PodSettings): Promise<Running> {
  const { kube, log, signal, network, controlPlane, tenants } = context;
  const inventory = new Inventory(context);
  const scope = { labelSelector: `${Label.component} in (router,executor)` };
  const peers = new Informer({ kube, log, signal, kind: Pods, scope, trim: trimPod }).open(controlPlane);
  const actions = new PodActions(context, inventory);
  const usage = new Usage(context, peers);
  let scaler: Scaler | undefined;

  const reportFunction: Reconciler = async (ref, signal) => {
    const fn = inventory.functions.get(ref);
    if (!fn || !tenants.hasRights(ref.namespace)) return undefined;
    const situation = situationOf(ref, inventory);
    if (situation.obstacle === SYNCING) return undefined;
    const Ready = functionVerdict(fn, situation, scaler?.failureOf(ref, situation.plan));
    await writeStatus(
      { kube, kind: Functions, signal },
      fn,
      { Ready },
      { revision: situation.plan?.revision },
    );
    return undefined;
  };

  const functionQueue = new WorkQueue({ reconcile: reportFunction, log });
  const environmentQueue = new WorkQueue({
    reconcile: environmentReconciler(kube, inventory, settings),
    log,
  });
  const functionChanged = batched((ref) => {
    scaler?.advance(ref);
    functionQueue.add(ref);
  });
  routeChanges(inventory, functionChanged, (ref) => environmentQueue.add(ref));
  inventory.pods.onChange(({ object, deleted }) => deleted && usage.forget(object));

  await Promise.all([inventory.whenSynced(), peers.whenSynced()]);
  const listener = await listen(
    network.bind(Port.executor),
    executorRoutes(context, peers, () => scaler),
    log,
  );

  return {
    lead(term) {
      scaler = new Scaler({
        inventory,
        actions,
        usage,
        log,
        term,
        onOutcome: (ref) => functionQueue.add(ref),
      });
      void reap({ inventory, actions, usage, scaler, log }, term);
      onAbort(term, () => (scaler = undefined));
      const ofPools = inventory.pools.all().flatMap((pool) => tenants.homeOf(environmentOf(pool)) ?? []);
      environmentQueue.run(term, [...inventory.environments.all().map(refOf), ...ofPools]);
      functionQueue.run(term, []);
      inventory.functions.all().map(refOf).forEach(functionChanged);
    },
    useOf: (tenant) => ({ functionPods: inventory.podsTakenBy(tenant).length }),
    stop: () => listener.close(),
  };
}

/** Turns each change in the cluster into the Functions and Environments that it concerns. */
function routeChanges(
  inventory: Inventory,
  onFunction: (ref: Ref) => void,
  onEnvironment: (ref: Ref) => void,
): void {
  const { tenants } = inventory;
  const onDependency =
    (kind: Kind) =>
    ({ object }: { object: Stored }) => {
      inventory.functionsUsing(kind, refOf(object)).forEach(onFunction);
      inventory.environmentsUsing(kind, refOf(object)).forEach(onEnvironment);
    };
  const onPoolPart = ({ object }: { object: Stored }) => {
    const env = tenants.homeOf(environmentOf(object));
    if (env) onEnvironment(env);
  };

  inventory.functions.onChange(({ object }) => onFunction(refOf(object)));
  inventory.environments.onChange(({ object }) => onEnvironment(refOf(object)));
  inventory.environments.onChange(onDependency(Environments));
  inventory.packages.onChange(onDependency(Packages));
  inventory.secrets.onChange(onDependency(Secrets));
  inventory.configMaps.onChange(onDependency(ConfigMaps));
  inventory.pools.onChange(onPoolPart);
  // When the pool that a tenant is leaving has gone, its functions' pods follow.
  inventory.pools.onChange(({ object, deleted }) => {
    const env = deleted && tenants.homeOf(environmentOf(object));
    if (env) inventory.functionsUsing(Environments, env).forEach(onFunction);
  });
  inventory.pods.onChange(onPoolPart);
  inventory.pods.onChange(({ object: pod, previous }) => {
    const [fn, env] = [functionOf(pod), environmentOf(pod)].map((ref) => tenants.homeOf(ref));
    if (fn) onFunction(fn);
    else if (env && stateOf(pod) === "warm" && isReady(pod) && !(previous && isReady(previous))) {
      inventory.functionsUsing(Environments, env).forEach(onFunction);
    }
  });
  inventory.onTenantChange((tenant) => {
    inventory.functions.inNamespace(tenant).map(refOf).forEach(onFunction);
    inventory.environments.inNamespace(tenant).map(refOf).forEach(onEnvironment);
    for (const object of tenants.namespacesOf(tenant).flatMap(inventory.pools.inNamespace))
      onPoolPart({ object });
  });
}

/** Calls `handle` once for each object, after the present burst of changes has reached the caches. */
function batched(handle: (ref: Ref) => void): (ref: Ref) => void {
  const pending = new Map<string, Ref>();
  const flush = () => {
    const refs = [...pending.values()];
    pending.clear();
    refs.forEach(handle);
  };
  return (ref) => {
    if (pending.size === 0) queueMicrotask(flush);
    pending.set(keyOf(ref), ref);
  };
}
