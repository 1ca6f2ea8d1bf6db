/** Starts the build manager (buildermgr), which builds the Packages that have a source and writes every Package's status. */

import { Packages } from "../api/kinds.ts";
import { transformPackage, versionOfPackage } from "../api/packages.ts";
import type { PodSettings } from "../api/pods/fetcher.ts";
import { withBareMetadata } from "../api/transforms.ts";
import type { KeyedContext, RunningComponent } from "../component/context.ts";
import { whenSynced } from "../tenancy/tenant-set.ts";
import { BuilderCache } from "./builder-cache.ts";
import { builderController } from "./builder-controller.ts";
import { environmentRefOf } from "./builder-pod.ts";
import { packageController } from "./package-controller.ts";
import { RetryBackoff } from "./retry-backoff.ts";
import { RunningBuilds } from "./running-builds.ts";
import type { BuildDeps } from "./state-machine.ts";
import { sleepSettings } from "../component/pod-settings.ts";

export interface BuildSettings extends PodSettings, Pick<BuildDeps, "rebuildAfterMs"> {
  buildTimeoutMs: number;
  /** The first delay before a build is tried again after a transient failure. */
  retryAfterMs: number;
}

export async function startBuildManager(
  context: KeyedContext,
  settings: BuildSettings,
): Promise<RunningComponent> {
  const { buildTimeoutMs, retryAfterMs, rebuildAfterMs } = settings;
  const packages = context.tenants.informerFor(Packages, (pkg) => {
    // A version's source is kept only for a rollback. It is never built, and needs no builder.
    if (versionOfPackage(pkg)) delete pkg.spec.source;
    return transformPackage(withBareMetadata(pkg));
  });
  const builds = new RunningBuilds(context, buildTimeoutMs, (pod) => builders.retire(pod));
  const builders: BuilderCache = new BuilderCache(
    context,
    packages,
    (env) => builds.runningFor(env).map(({ pod }) => pod),
    sleepSettings(),
  );
  // When a pod's node dies, no connection is closed, so the build's requests must be aborted here.
  builders.onChange((env) => {
    for (const build of builds.runningFor(env)) if (builders.isGone(build.pod)) build.podGone.abort();
  });
  const deps = { context, builders, builds, retries: new RetryBackoff(retryAfterMs), rebuildAfterMs };
  const controllers = [
    packageController(deps, packages),
    builderController(context, settings, builders, packages),
  ];

  await whenSynced(packages, builders.environments, builders.deployments, builders.pods);
  return {
    onStartedLeading(leaderSignal) {
      // The previous leader did not finish these builds, so their commands may still be running.
      for (const pkg of packages.all().filter(({ status }) => status?.buildstatus === "running"))
        builders.podsOf(environmentRefOf(pkg)).forEach((pod) => builders.retire(pod));
      builds.onStartedLeading(leaderSignal);
      for (const controller of controllers) controller.start(leaderSignal);
    },
    budgetUsageOf: (tenant) => ({ concurrentBuilds: builds.runningIn(tenant).length }),
  };
}
