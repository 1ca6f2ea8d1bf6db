import {
  environmentOf,
  functionOf,
  isDeploymentBacked,
  isUnadopted,
  transformPod,
} from "../api/function-pods.ts";
import { Label, Port } from "../api/names.ts";
import type { PodSettings } from "../api/pods/fetcher.ts";
import { listen } from "../base/http-server.ts";
import { onAbort } from "../base/time.ts";
import { Informer } from "../kube/informer.ts";
import { Pods } from "../kube/kinds.ts";
import { refOf } from "../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../kube/work-queue.ts";
import type { ElectedContext, RunningComponent } from "../component/context.ts";
import { releaseFinalizer } from "./fission/adoption.ts";
import { batched, routeChanges } from "./cache/event-handlers.ts";
import { Deadlines } from "./pod/deadlines.ts";
import { Deployer, DEPLOYMENT_REFUSED } from "./deployment/reconcile.ts";
import { hasSecretsRecord } from "./pod/loaded-secrets.ts";
import { InterimLoans } from "./fission/interim-leases.ts";
import { Inventory } from "./cache/informers.ts";
import type { Leadership } from "./server/leader-proxy.ts";
import { Loans } from "./fission/address-leases.ts";
import { Meter } from "./metrics.ts";
import { PodActions } from "./pool/pod-lifecycle.ts";
import { environmentReconciler } from "./pool/reconcile.ts";
import { Starter } from "./pool/specializer.ts";
import { namingQuota, quotaRetrier } from "./scaling/resource-quota.ts";
import { reap } from "./pool/reaper.ts";
import { Scaler } from "./scaling/scaler.ts";
import { executorRoutes } from "./server/routes.ts";
import { isPooled, noteLoads, situationOf, type Situation } from "./function/observe.ts";
import { Slots } from "./scaling/permits.ts";
import { reporter } from "./function/status-writer.ts";
import { Usage } from "./scaling/idle-tracker.ts";

/** Gives functions their pods, from warm pools or from Deployments of their own, and takes them away when idle. */
export async function startExecutor(
  context: ElectedContext,
  settings: PodSettings,
): Promise<RunningComponent> {
  const { kube, log, signal, addresses, controlPlane, tenants } = context;
  const inventory = new Inventory(context);
  const scope = { labelSelector: `${Label.component} in (router,executor)` };
  const peers = new Informer({ kube, log, signal, kind: Pods, scope, transform: transformPod }).open(
    controlPlane,
  );
  const actions = new PodActions(context, inventory);
  const meter = new Meter(inventory, context.metrics);
  const usage = new Usage(context, peers);
  const deadlines = new Deadlines({ kube, inventory, actions, log });
  const retryOverQuota = quotaRetrier(kube);
  let leading: Leadership | undefined;
  const deployer = new Deployer({
    kube,
    inventory,
    usage,
    deadlines,
    settings,
    isWanted: (fn) => leading?.scaler.isWanted(fn) ?? false,
  });
  const report = reporter(kube, inventory);

  /** Gives pods that Fission or an earlier release started the labels and annotations that our new pods have. */
  const recordInherited = async ({ plan, serving, outdated }: Situation, signal: AbortSignal) => {
    if (!plan) return;
    for (const pod of serving) {
      if (isUnadopted(pod) && isPooled(plan)) await actions.adopt(pod, plan, signal);
      else if (plan.fn.spec.secrets?.length && !hasSecretsRecord(pod) && !outdated.includes(pod))
        await actions.recordSecrets(pod, plan, signal);
    }
  };

  const reconcileFunction: Reconciler = async (ref, signal) => {
    noteLoads(situationOf(ref, inventory), inventory);
    const { refusal, requeueAfterMs } = await deployer.sync(ref, situationOf(ref, inventory), signal);
    // Scheduled before the status write, which throws when it is rate-limited and must not delay scaling.
    if (requeueAfterMs !== undefined) functionQueue.addAfter(ref, requeueAfterMs);
    const [fn, situation] = [inventory.functions.get(ref), situationOf(ref, inventory)];
    // Its change brings us back here.
    if (fn && inventory.knows(ref.namespace) && (await releaseFinalizer(kube, fn, signal))) return undefined;
    const { plan } = situation;
    noteLoads(situation, inventory);
    await recordInherited(situation, signal);
    if (fn && tenants.hasRoleBindings(ref.namespace))
      for (const pod of inventory.podsOfFunction(ref)) await actions.recordUnnamedSecret(pod, fn, signal);
    // Without its Service or its autoscaler, a function can still be called.
    if (plan && !isPooled(plan))
      leading?.scaler.noteRefusal(
        plan,
        refusal?.reason === DEPLOYMENT_REFUSED ? namingQuota(refusal) : undefined,
      );

    const failure = leading?.scaler.failureOf(ref, plan);
    const isOverBudget = leading?.scaler.isLoadOverBudget(ref, situation);
    const waitMs = fn && (await report(fn, situation, { refusal, failure, isOverBudget }, signal));
    return waitMs ? { requeueAfterMs: waitMs } : undefined;
  };

  const functionQueue: WorkQueue = new WorkQueue({ reconcile: reconcileFunction, log });
  const environmentQueue = new WorkQueue({
    reconcile: environmentReconciler(kube, inventory, settings, deadlines),
    log,
  });
  const functionChanged = batched((ref) => {
    // Slots first, so that the scaler sees what they ask for now.
    leading?.slots.advance(ref);
    leading?.scaler.advance(ref);
    functionQueue.add(ref);
  });
  routeChanges(inventory, functionChanged, (ref) => environmentQueue.add(ref));
  inventory.pods.onChange(({ object, deleted }) => deleted && usage.forget(object));

  await Promise.all([inventory.whenSynced(), peers.whenSynced()]);
  const listener = await listen(
    addresses.bind(Port.executor),
    executorRoutes(context, peers, () => leading, new InterimLoans({ inventory, addresses, usage })),
    log,
  );

  return {
    onStartedLeading(leaderSignal) {
      meter.onStartedLeading(leaderSignal);
      const starter = new Starter({
        inventory,
        actions,
        usage,
        meter,
        log,
        tracer: context.tracer,
        leaderSignal,
        onOutcome: functionChanged,
      });
      const scaler = new Scaler({
        inventory,
        starter,
        leaderSignal,
        onWake: (ref) => functionQueue.add(ref),
        onOverQuota: (plan) =>
          retryOverQuota(
            isPooled(plan) ? inventory.poolsOf(refOf(plan.env)) : inventory.deploymentsOf(refOf(plan.fn)),
            leaderSignal,
          ),
      });
      const slots = new Slots({ inventory, actions, scaler, leaderSignal });
      leading = {
        pods: inventory.pods,
        scaler,
        slots,
        leaderSignal,
        loans: new Loans({ inventory, addresses, scaler, slots, usage, leaderSignal }),
      };
      onAbort(leaderSignal, () => (leading = undefined));
      void reap({ inventory, actions, usage, starter, slots, log }, leaderSignal);
      void deadlines.onStartedLeading(leaderSignal);

      // What runs too, since its owner may have gone while nobody led.
      const ownersOf = (deployed: boolean) =>
        [...inventory.deployments.all(), ...inventory.pods.all()]
          .filter((each) => isDeploymentBacked(each) === deployed)
          .flatMap((each) => tenants.toTenantRef(deployed ? functionOf(each) : environmentOf(each)) ?? []);
      environmentQueue.run(leaderSignal, [...inventory.environments.all().map(refOf), ...ownersOf(false)]);
      functionQueue.run(leaderSignal, ownersOf(true));
      inventory.functions.all().map(refOf).forEach(functionChanged);
    },
    budgetUsageOf: (tenant) => ({
      functionPods: inventory.podsTakenBy(tenant).length + inventory.replicasIn(tenant),
    }),
    usageReportOf: (tenant) => meter.report(tenant),
    stop: () => listener.close(),
  };
}
