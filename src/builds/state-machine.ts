/** Advances a Package's build by one step, and returns the status that the Package should have afterwards. */

import { suspended } from "../api/conditions.ts";
import { hasContent } from "../api/defaults.ts";
import type { Package } from "../api/kinds.ts";
import type { KeyedContext } from "../component/context.ts";
import { findCondition, progressing, type ConditionState } from "../kube/conditions.ts";
import { namespaceOf, refOf, type Stored } from "../kube/objects.ts";
import { checkArchive, isStorageUp, recheckAfterMs, type ArchiveAvailability } from "./archive-check.ts";
import type { BuilderCache } from "./builder-cache.ts";
import { environmentRefOf } from "./builder-pod.ts";
import { selectPod, waitingForBuilder } from "./builder-policy.ts";
import {
  archiveMissing,
  attemptHashOf,
  BUILT,
  inputsHashOf,
  isRepeatedBuild,
  missingForMs,
  needsBuild,
  specHashOf,
  stateWithoutBuild,
  STORAGE_UNAVAILABLE,
  type BuildState,
} from "./package-status.ts";
import type { RetryBackoff } from "./retry-backoff.ts";
import type { Build, RunningBuilds } from "./running-builds.ts";

export interface BuildDeps {
  context: KeyedContext;
  builders: BuilderCache;
  builds: RunningBuilds;
  retries: RetryBackoff;
  /** How long to wait for a restore to bring back a missing archive before the Package is built again. */
  rebuildAfterMs: number;
}

export type BuildStep = BuildState & { fields?: Package["status"]; requeueAfterMs?: number };

/** The limit for a tenant whose `concurrentBuilds` budget is unset or higher. */
const MAX_BUILDS_PER_TENANT = 8;

const SOURCE_MISSING: BuildStep = {
  buildstatus: "failed",
  condition: archiveMissing("source"),
  fields: { failedInputs: "" },
};

/** Starts a build if the Package needs one. `availability` says whether storage has the deployment archive. */
export async function advanceBuild(
  deps: BuildDeps,
  pkg: Stored<Package>,
  availability: ArchiveAvailability | undefined,
  signal: AbortSignal,
): Promise<BuildStep> {
  const build = deps.builds.get(refOf(pkg));
  if (build && build.state.phase !== "awaitingRetry") return stepOf(build, pkg);
  if (build || needsBuild(pkg)) return tryToStart(deps, pkg, signal);
  const isLost =
    availability === "missing" && hasContent(pkg.spec.source) && missingForMs(pkg) > deps.rebuildAfterMs;
  if (!isLost) return { ...stateWithoutBuild(pkg), fields: { basis: specHashOf(pkg) } };
  const step = await tryToStart(deps, pkg, signal);
  if (step.buildstatus !== "pending") return step;
  // The status `pending` would keep requesting a build even after a restore has brought the archive back.
  return { ...step, buildstatus: "failed", fields: { failedInputs: "" } };
}

function stepOf({ state, hashes, lastError, log, savedLog }: Build, pkg: Package): BuildStep {
  if (state.phase === "succeeded")
    return { ...BUILT, fields: { buildlog: log, failedInputs: "", basis: specHashOf(pkg) } };
  if (state.phase === "failed") {
    const fields = { buildlog: log, failedInputs: hashes.attempt };
    return { buildstatus: "failed", condition: state.condition, fields };
  }
  const message = lastError
    ? `The Package is being built again. ${lastError}`
    : "The Package is being built.";
  // The cache holds no logs, so the status write cannot tell by itself whether the log has changed.
  const fields = log === savedLog ? {} : { buildlog: log };
  return { buildstatus: "running", condition: progressing("BuildRunning", message), fields };
}

async function tryToStart(
  { context, builders, builds, retries }: BuildDeps,
  pkg: Stored<Package>,
  signal: AbortSignal,
): Promise<BuildStep> {
  const pending = (condition: ConditionState): BuildStep => ({ buildstatus: "pending", condition });
  const environment = environmentRefOf(pkg);
  // A failed build is tried again when its inputs or its builder change.
  const attemptHash = () => attemptHashOf(pkg, builders.environments.get(environment));
  const tenant = context.tenants.get(namespaceOf(pkg));
  const before = findCondition(pkg, "BuildSucceeded");
  if (before && pkg.status?.buildstatus === "failed" && pkg.status.failedInputs === attemptHash()) {
    const requeueAfterMs = retries.takeDelayMs(refOf(pkg), attemptHash(), before.reason);
    if (requeueAfterMs !== 0) return { buildstatus: "failed", condition: before, requeueAfterMs };
  }
  if (tenant?.phase !== "active") return pending(suspended(namespaceOf(pkg)));

  const source = await checkArchive(pkg, "source", context, signal);
  if (source === "missing") return { ...SOURCE_MISSING, requeueAfterMs: recheckAfterMs(source, before) };
  // The build waits while storage is down, so that an outage does not use up its attempts.
  if (!(source ? source === "present" : await isStorageUp(context, signal)))
    return { ...pending(STORAGE_UNAVAILABLE), requeueAfterMs: recheckAfterMs("unknown", before) };

  builders.recordUse(environment);
  const env = builders.environments.get(environment);
  const selected = builders.environments.isSynced(environment.namespace)
    ? selectPod(environment, env && builders.stateOf(env))
    : waitingForBuilder(environment.name);
  if (!selected.isReady) return pending(selected.condition);
  const limit = Math.min(tenant.budget.concurrentBuilds ?? MAX_BUILDS_PER_TENANT, MAX_BUILDS_PER_TENANT);
  if (builds.runningIn(namespaceOf(pkg)).length >= limit) {
    const message = `Waiting for another build to finish: the tenant's concurrentBuilds allows ${limit} at a time.`;
    return pending(progressing("BuildPending", message));
  }
  const hashes = { inputs: inputsHashOf(pkg), spec: specHashOf(pkg), attempt: attemptHash() };
  const request = { pkg, env: selected.env, pod: selected.pod, isFresh: isRepeatedBuild(pkg, selected.env) };
  return stepOf(builds.start(request, hashes), pkg);
}
