/**
 * Wires the executor together. The executor gives functions their pods, from warm pools or from Deployments
 * of their own, and removes the pods that are idle.
 */

import { transformPod } from "../api/function-pods.ts";
import { Label, Port } from "../api/names.ts";
import type { PodSettings } from "../api/pods/fetcher.ts";
import { listen } from "../base/http-server.ts";
import { onAbort } from "../base/time.ts";
import type { ElectedContext, RunningComponent } from "../component/context.ts";
import { Informer } from "../kube/informer.ts";
import { Pods } from "../kube/kinds.ts";
import { refOf } from "../kube/objects.ts";
import { aliasController } from "./aliases/controller.ts";
import { WarmUps } from "./aliases/warm-ups.ts";
import { FunctionEvents } from "./cache/event-handlers.ts";
import { ExecutorCaches } from "./cache/informers.ts";
import { referenceController } from "./deployment/reference-controller.ts";
import { AddressLeases } from "./fission/address-leases.ts";
import { InterimLeases } from "./fission/interim-leases.ts";
import { functionController } from "./function/reconcile.ts";
import { UsageMetrics } from "./metrics.ts";
import { PodDeadlines } from "./pod/deadlines.ts";
import { fetcherClient } from "./pod/fetcher-client.ts";
import { PodLifecycle } from "./pool/pod-lifecycle.ts";
import { runReaper } from "./pool/reaper.ts";
import { environmentController } from "./pool/reconcile.ts";
import { Specializer } from "./pool/specializer.ts";
import { provisionedController } from "./provisioned/controller.ts";
import { Provisioner } from "./provisioned/provisioner.ts";
import { provisionedSettings } from "./provisioned/settings.ts";
import { IdleTracker } from "./scaling/idle-tracker.ts";
import { Permits } from "./scaling/permits.ts";
import { PodBudget } from "./scaling/pod-budget.ts";
import { quotaRetrier } from "./scaling/resource-quota.ts";
import { routerQuery } from "./scaling/routers.ts";
import { Scaler } from "./scaling/scaler.ts";
import type { LeaderServices } from "./server/leader-proxy.ts";
import { executorRoutes } from "./server/routes.ts";
import { versionCollector } from "./versions/collector.ts";
import { storeRecorders } from "./store/recorders.ts";
import { sleepSettings } from "../component/pod-settings.ts";
import { PoolSizes } from "./pool/sizes.ts";
import { workerClient } from "./workers/client.ts";
import { WorkerLifecycle } from "./workers/lifecycle.ts";
import { WorkerMonitor } from "./workers/monitor.ts";

export async function startExecutor(
  context: ElectedContext,
  settings: PodSettings,
): Promise<RunningComponent> {
  const { kube, log, metrics, tracer, signal, addresses, controlPlane } = context;
  const caches = new ExecutorCaches(context);
  const scope = { labelSelector: `${Label.component} in (router,executor)` };
  const peers = new Informer({ kube, log, signal, kind: Pods, scope, transform: transformPod }).open(
    controlPlane,
  );
  const budget = new PodBudget(caches);
  const recorders = storeRecorders(context, caches);
  const client = workerClient(context);
  const lifecycle = new PodLifecycle(kube, caches, client, recorders?.beforeDeletion);
  const usageMetrics = new UsageMetrics(caches, metrics);
  const idleTracker = new IdleTracker(context, peers);
  const deadlines = new PodDeadlines({ kube, caches, lifecycle, log });
  const events = new FunctionEvents(caches, budget, log);
  const poolSizes = new PoolSizes(caches, sleepSettings());
  const [workers, monitor] = [
    new WorkerLifecycle(caches, lifecycle, client),
    new WorkerMonitor({ caches, lifecycle, client, log }),
  ];
  const deps = {
    poolSizes,
    kube,
    log,
    metrics,
    addresses,
    settings,
    caches,
    budget,
    lifecycle,
    idleTracker,
    deadlines,
  };

  const provisioner = new Provisioner(deps, provisionedSettings());

  let leader: (LeaderServices & { warmUps: WarmUps }) | undefined;
  const functions = functionController({ ...deps, events, scaler: () => leader?.scaler });
  const environments = environmentController(deps);
  const references = referenceController(deps);
  const versions = versionCollector(deps);
  const aliases = aliasController({
    ...deps,
    events,
    provisioner,
    queryRouters: routerQuery(context, peers),
    warmUps: () => leader?.warmUps,
  });
  const provisioned = provisionedController({ ...deps, events, provisioner });
  provisioner.onChange((target) => events.emit(target));
  events.onChange((ref) => leader?.scaler.reconcile(ref));
  caches.pods.onChange(({ object, deleted }) => deleted && idleTracker.forget(object));

  await Promise.all([caches.whenSynced(), peers.whenSynced()]);
  const handler = executorRoutes(context, peers, () => leader, new InterimLeases(deps));
  const listener = await listen(addresses.bind(Port.executor), handler, log);

  return {
    onStartedLeading(leaderSignal) {
      const [{ pods }, fetcher] = [caches, fetcherClient(context, caches)];
      const scaler = new Scaler({
        ...deps,
        leaderSignal,
        provisioner,
        specializer: new Specializer({
          lifecycle,
          workers,
          fetcher,
          pods,
          usageMetrics,
          log,
          tracer,
          leaderSignal,
        }),
        retryQuota: quotaRetrier(kube),
        enqueue: (target) => functions.enqueue(target),
        onStartEnded: (target) => events.emit(target),
      });
      const permits = new Permits({ ...deps, scaler, leaderSignal });
      const leases = new AddressLeases({ ...deps, scaler, permits, leaderSignal });
      const warmUps = new WarmUps({
        ...deps,
        scaler,
        provisioner,
        leaderSignal,
        enqueue: (alias) => aliases.enqueue(alias),
      });
      leader = { pods, scaler, permits, leases, warmUps, leaderSignal };
      onAbort(leaderSignal, () => (leader = undefined));

      usageMetrics.onStartedLeading(leaderSignal);
      recorders?.onStartedLeading(leaderSignal);
      void runReaper({ ...deps, scaler, permits, warmUps }, leaderSignal);
      monitor.onStartedLeading({ scaler, signal: leaderSignal });
      void poolSizes.run(idleTracker, log, leaderSignal);
      void provisioner.run(leaderSignal);
      void deadlines.run(leaderSignal);
      for (const controller of [environments, references, functions, versions, aliases, provisioned])
        controller.start(leaderSignal);
      for (const fn of [...caches.functions.all(), ...caches.versionsInUse.all()]) events.emit(refOf(fn));
    },
    budgetUsageOf: (tenant) => ({ functionPods: budget.usedBy(tenant) }),
    usageReportOf: (tenant) => usageMetrics.report(tenant),
    async stop() {
      await listener.close();
      await recorders?.stop();
    },
  };
}
