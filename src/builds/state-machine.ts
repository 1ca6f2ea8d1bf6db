/** Takes a Package one step towards being built, and says where it stands then. */
import { hasContent } from "../api/defaults.ts";
import type { Package } from "../api/kinds.ts";
import { suspended } from "../api/conditions.ts";
import { hashObject } from "../base/data.ts";
import { findCondition, progressing, type ConditionState } from "../kube/conditions.ts";
import { namespaceOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import type { KeyedContext } from "../component/context.ts";
import { askAgainMs, isStorageUp, presenceOf, type Presence } from "./archive-check.ts";
import type { Builders } from "./builder-controller.ts";
import type { Job, Jobs } from "./running-builds.ts";
import {
  archiveMissing,
  basisOf,
  BUILT,
  inputsOf,
  missingForMs,
  needsBuild,
  restingState,
  STORAGE_DOWN,
  type BuildState,
} from "./package-status.ts";
import type { Retries } from "./retry-backoff.ts";

export interface Workshop {
  context: KeyedContext;
  builders: Builders;
  jobs: Jobs;
  retries: Retries;
  /** How long a restore is given to bring an archive back, before its Package is built again. */
  rebuildAfterMs: number;
}

export type Step = BuildState & { fields?: Package["status"]; requeueAfterMs?: number };

/** For a tenant with no budget, or a larger one. */
const MOST_BUILDS_PER_TENANT = 8;

export function environmentOf(pkg: Stored<Package>): Ref {
  return { namespace: namespaceOf(pkg), name: pkg.spec.environment.name ?? "" };
}

/** `presence` is that of the Package's deployment. */
export async function advance(
  workshop: Workshop,
  pkg: Stored<Package>,
  presence: Presence | undefined,
  signal: AbortSignal,
): Promise<Step> {
  const job = workshop.jobs.get(refOf(pkg));
  if (job && job.state !== "to retry") return stepOf(job, pkg);
  if (job || needsBuild(pkg)) return begin(workshop, pkg, signal);
  const isLost =
    presence === "missing" && hasContent(pkg.spec.source) && missingForMs(pkg) > workshop.rebuildAfterMs;
  if (!isLost) return { ...restingState(pkg), fields: { basis: basisOf(pkg) } };
  // Not `pending`, which would go on asking for a build after a restore has brought the archive back.
  const step = await begin(workshop, pkg, signal);
  return step.buildstatus === "pending"
    ? { ...step, buildstatus: "failed", fields: { failedInputs: "" } }
    : step;
}

function stepOf({ state, origin, setback, log, savedLog }: Job, pkg: Package): Step {
  if (typeof state === "string") {
    const message = setback ? `It is being built again. ${setback}` : "It is being built.";
    return {
      buildstatus: "running",
      verdict: progressing("BuildRunning", message),
      // The cache holds no logs to compare with.
      fields: log === savedLog ? {} : { buildlog: log },
    };
  }
  return "failure" in state
    ? {
        buildstatus: "failed",
        verdict: state.failure,
        fields: { buildlog: log, failedInputs: origin.attempt },
      }
    : { ...BUILT, fields: { buildlog: log, failedInputs: "", basis: basisOf(pkg) } };
}

async function begin(
  { context, builders, jobs, retries }: Workshop,
  pkg: Stored<Package>,
  signal: AbortSignal,
): Promise<Step> {
  const pending = (verdict: ConditionState): Step => ({ buildstatus: "pending", verdict });
  const environment = environmentOf(pkg);
  /** A failed build is tried again when its inputs or its builder change. */
  const attempt = () => hashObject([inputsOf(pkg), builders.environments.get(environment)?.spec.builder]);
  const tenant = context.tenants.get(namespaceOf(pkg));
  const before = findCondition(pkg, "BuildSucceeded");
  if (before && pkg.status?.buildstatus === "failed" && pkg.status.failedInputs === attempt()) {
    const requeueAfterMs = retries.waitMs(refOf(pkg), attempt(), before.reason);
    if (requeueAfterMs !== 0) return { buildstatus: "failed", verdict: before, requeueAfterMs };
  }
  if (tenant?.phase !== "active") return pending(suspended(namespaceOf(pkg)));

  const source = await presenceOf(pkg, "source", context, signal);
  if (source === "missing")
    return {
      buildstatus: "failed",
      verdict: archiveMissing("source"),
      fields: { failedInputs: "" },
      requeueAfterMs: askAgainMs(source, before),
    };
  // An outage is waited out, and uses up no attempts.
  if (!(source ? source === "present" : await isStorageUp(context, signal)))
    return { ...pending(STORAGE_DOWN), requeueAfterMs: askAgainMs("unknown", before) };

  const [pod, env] = [builders.podFor(environment), builders.environments.get(environment)];
  if ("reason" in pod) return pending(pod);
  const most = Math.min(tenant.budget.concurrentBuilds ?? Infinity, MOST_BUILDS_PER_TENANT);
  if (!env || jobs.runningIn(namespaceOf(pkg)).length >= most)
    return pending(
      progressing(
        "BuildPending",
        `Waiting for its turn: the tenant's concurrentBuilds allows ${most} at a time.`,
      ),
    );
  const origin = { inputs: inputsOf(pkg), basis: basisOf(pkg), attempt: attempt() };
  return stepOf(jobs.start({ pkg, env, pod }, origin), pkg);
}
