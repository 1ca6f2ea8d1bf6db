import { Packages, type Package } from "../api/kinds.ts";
import { transformPackage } from "../api/packages.ts";
import type { PodSettings } from "../api/pods/fetcher.ts";
import { withBareMetadata } from "../api/transforms.ts";
import { keyOf, namespaceOf, refOf, type Stored } from "../kube/objects.ts";
import { WorkQueue } from "../kube/work-queue.ts";
import type { KeyedContext, RunningComponent } from "../component/context.ts";
import { whenSynced } from "../tenancy/tenant-set.ts";
import { Builders } from "./builder-controller.ts";
import { Jobs } from "./running-builds.ts";
import { packageReconciler } from "./package-controller.ts";
import { Retries } from "./retry-backoff.ts";
import { environmentOf, type Workshop } from "./state-machine.ts";

export interface BuildSettings extends PodSettings, Pick<Workshop, "rebuildAfterMs"> {
  buildTimeoutMs: number;
  /** The first pause before a build is tried again after a transient failure. */
  retryAfterMs: number;
}

/** Builds the Packages that have a source, and gives every Package its status. */
export async function startBuildManager(
  context: KeyedContext,
  settings: BuildSettings,
): Promise<RunningComponent> {
  const { log, tenants } = context;
  const packages = tenants.informerFor(Packages, (pkg) => transformPackage(withBareMetadata(pkg)));
  const using = packages.index((pkg) =>
    pkg.spec.source ? [keyOf(environmentOf(pkg)), namespaceOf(pkg)] : [],
  );
  const jobs = new Jobs(context, settings.buildTimeoutMs, {
    onLog: ({ pkg }) => queue.add(pkg),
    onLitter: ({ pod }) => builders.retire(pod),
    onEnd: ({ pkg }) => requeue(using(pkg.namespace)),
  });
  const builders = new Builders(context, settings, (env) => jobs.runningFor(env).map(({ pod }) => pod));
  const workshop = {
    context,
    builders,
    jobs,
    retries: new Retries(settings.retryAfterMs),
    rebuildAfterMs: settings.rebuildAfterMs,
  };

  const queue: WorkQueue = new WorkQueue({ reconcile: packageReconciler(workshop, packages), log });
  const builderQueue = new WorkQueue({ reconcile: builders.reconcile, log });
  const requeue = (some: Stored<Package>[]) => some.forEach((pkg) => queue.add(refOf(pkg)));
  packages.onChange(({ object }) => requeue([object]));
  tenants.onChange((namespace) => requeue(packages.inNamespace(namespace)));
  builders.environments.onSyncChange((namespace) => requeue(using(namespace)));
  builders.onChange((env) => {
    // A pod whose node has died closes no connection.
    for (const job of jobs.runningFor(env)) if (builders.isGone(job.pod)) job.loss.abort();
    builderQueue.add(env);
    requeue(using(keyOf(env)));
  });

  await whenSynced(packages, ...builders.informers);
  return {
    onStartedLeading(leaderSignal) {
      // Our predecessor left these builds in the middle.
      for (const pkg of packages.all().filter(({ status }) => status?.buildstatus === "running"))
        builders.podsOf(environmentOf(pkg)).forEach((pod) => builders.retire(pod));
      jobs.onStartedLeading(leaderSignal);
      queue.run(leaderSignal, packages.all().map(refOf));
      builderQueue.run(leaderSignal, builders.all());
    },
    budgetUsageOf: (tenant) => ({ concurrentBuilds: jobs.runningIn(tenant).length }),
  };
}
