import { hasContent } from "../api/defaults.ts";
import { Packages, type Package } from "../api/kinds.ts";
import { markBuilt, trimPackage } from "../api/packages.ts";
import type { PodSettings } from "../api/pods/fetcher.ts";
import { suspended } from "../api/verdicts.ts";
import { fingerprint } from "../base/data.ts";
import { jitter, MINUTE, SECOND } from "../base/time.ts";
import {
  currentCondition,
  findCondition,
  progressing,
  timestamp,
  writeStatus,
  type Condition,
  type Verdict,
} from "../kube/conditions.ts";
import { keyOf, namespaceOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../kube/work-queue.ts";
import type { KeyedContext, Running } from "../tenancy/component.ts";
import { whenSynced } from "../tenancy/tenant-set.ts";
import { presenceOf, type Presence } from "./archives.ts";
import { Builders } from "./builders.ts";
import { Jobs, type Job } from "./jobs.ts";
import {
  archiveMissing,
  basisOf,
  BUILT,
  inputsOf,
  missingForMs,
  needsBuild,
  readinessOf,
  restingState,
  RUNNING,
  type BuildState,
} from "./package-status.ts";

export interface BuildSettings extends PodSettings {
  buildTimeoutMs: number;
  /** How long a restore is given to bring an archive back, before its Package is built again. */
  rebuildAfterMs: number;
}

/** For a tenant with no budget, or a larger one. */
const MOST_BUILDS_PER_TENANT = 8;

type Step = BuildState & { fields?: Package["status"]; againInMs?: number };

/** Builds the Packages that have a source, and gives every Package its status. */
export async function startBuildManager(context: KeyedContext, settings: BuildSettings): Promise<Running> {
  const { kube, log, tenants } = context;
  const packages = tenants.follow(Packages, trimPackage);
  const using = packages.index((pkg) =>
    pkg.spec.source ? [keyOf(environmentOf(pkg)), namespaceOf(pkg)] : [],
  );
  const jobs = new Jobs(context, settings.buildTimeoutMs, ({ pkg }) => requeue(using(pkg.namespace)));
  const builders = new Builders(context, settings, (env) =>
    jobs.runningIn(env.namespace).some(({ environment }) => environment.name === env.name),
  );
  let term = AbortSignal.abort();

  /** A failed build is tried again when its inputs or its builder change. */
  const attemptOf = (pkg: Stored<Package>) =>
    fingerprint([inputsOf(pkg), builders.environments.get(environmentOf(pkg))?.spec.builder]);

  const begin = async (pkg: Stored<Package>, signal: AbortSignal): Promise<Step> => {
    const pending = (verdict: Verdict): Step => ({ buildstatus: "pending", verdict });
    const tenant = tenants.get(namespaceOf(pkg));
    const failure = findCondition(pkg, "BuildSucceeded");
    if (failure && pkg.status?.buildstatus === "failed" && pkg.status.failedInputs === attemptOf(pkg))
      return { buildstatus: "failed", verdict: failure };
    if (tenant?.phase !== "active") return pending(suspended(namespaceOf(pkg)));

    if ((await presenceOf(pkg, "source", context, signal)) === "missing")
      return {
        buildstatus: "failed",
        verdict: archiveMissing("source"),
        fields: { failedInputs: "" },
        againInMs: askAgainMs("missing", failure),
      };

    const [pod, env] = [builders.podFor(environmentOf(pkg)), builders.environments.get(environmentOf(pkg))];
    if ("reason" in pod) return pending(pod);
    const most = Math.min(tenant.budget.concurrentBuilds ?? Infinity, MOST_BUILDS_PER_TENANT);
    if (!env || jobs.runningIn(namespaceOf(pkg)).length >= most)
      return pending(
        progressing(
          "BuildPending",
          `Waiting for its turn: the tenant's concurrentBuilds allows ${most} at a time.`,
        ),
      );
    jobs.start(
      { pkg, env, pod },
      { inputs: inputsOf(pkg), basis: basisOf(pkg), attempt: attemptOf(pkg) },
      term,
    );
    return RUNNING;
  };

  const advance = async (
    pkg: Stored<Package>,
    presence: Presence | undefined,
    signal: AbortSignal,
  ): Promise<Step> => {
    const { state, origin } = jobs.get(refOf(pkg)) ?? {};
    if (state === "running") return RUNNING;
    if (typeof state === "object" && "failure" in state)
      return {
        buildstatus: "failed",
        verdict: state.failure,
        fields: { buildlog: state.log, failedInputs: origin?.attempt },
      };
    if (typeof state === "object")
      return { ...BUILT, fields: { buildlog: state.log, failedInputs: "", basis: basisOf(pkg) } };
    if (needsBuild(pkg) || state) return begin(pkg, signal);
    const isLost =
      presence === "missing" && hasContent(pkg.spec.source) && missingForMs(pkg) > settings.rebuildAfterMs;
    if (!isLost) return { ...restingState(pkg), fields: { basis: basisOf(pkg) } };
    // Not `pending`, which would go on asking for a build after a restore has brought the archive back.
    const step = await begin(pkg, signal);
    return step.buildstatus === "pending"
      ? { ...step, buildstatus: "failed", fields: { failedInputs: "" } }
      : step;
  };

  /** Puts a finished build into the spec. Gives the Package as it is then. */
  const withResult = async (pkg: Stored<Package>, signal: AbortSignal): Promise<Stored<Package>> => {
    const job = jobs.get(refOf(pkg));
    const result = job && resultOf(job);
    if (!result || pkg.spec.deployment?.url === result.url) return pkg;
    const deployment = { type: "url", ...result, literal: null, oci: null };
    const patch = { metadata: { resourceVersion: pkg.metadata.resourceVersion }, spec: { deployment } };
    return trimPackage(await kube.patch(Packages, refOf(pkg), patch, { signal }));
  };

  const reconcile: Reconciler = async (ref, signal) => {
    const known = packages.get(ref);
    const job = jobs.get(ref);
    if (job && (!known || isOvertaken(job, known) || tenants.phaseOf(ref.namespace) !== "active"))
      jobs.drop(ref);
    if (!known || !tenants.serves(ref.namespace) || !tenants.hasRights(ref.namespace)) return undefined;

    const hadEnded = typeof jobs.get(ref)?.state === "object";
    const pkg = await withResult(known, signal);
    const presence = await presenceOf(pkg, "deployment", context, signal);
    // A build that has ended since is left to the pass that its end brings.
    if (!hadEnded && typeof jobs.get(ref)?.state === "object") return undefined;
    const step = await advance(pkg, presence, signal);

    const { buildstatus, verdict, fields } = step;
    const moved =
      buildstatus === pkg.status?.buildstatus ? {} : { lastUpdateTimestamp: timestamp(new Date()) };
    const verdicts = { Ready: readinessOf(pkg, step, presence), BuildSucceeded: verdict };
    const written = await writeStatus({ kube, kind: Packages, signal }, pkg, verdicts, {
      buildstatus,
      ...moved,
      ...fields,
    });
    if (written) packages.refresh(written);
    if (hadEnded) jobs.drop(ref);
    const againInMs = step.againInMs ?? (presence && askAgainMs(presence, currentCondition(pkg, "Ready")));
    return againInMs ? { againInMs: jitter(againInMs) } : undefined;
  };

  const [queue, builderQueue] = [
    new WorkQueue({ reconcile, log }),
    new WorkQueue({ reconcile: builders.reconcile, log }),
  ];
  const requeue = (some: Stored<Package>[]) => some.forEach((pkg) => queue.add(refOf(pkg)));
  packages.onChange(({ object }) => requeue([object]));
  tenants.onChange((namespace) => requeue(packages.inNamespace(namespace)));
  builders.environments.onSyncChange((namespace) => requeue(using(namespace)));
  builders.onChange((env) => {
    builderQueue.add(env);
    requeue(using(keyOf(env)));
  });

  await whenSynced(packages, ...builders.informers);
  return {
    lead(signal) {
      term = signal;
      queue.run(term, packages.all().map(refOf));
      builderQueue.run(term, builders.all());
    },
    useOf: (tenant) => ({ concurrentBuilds: jobs.runningIn(tenant).length }),
  };
}

function resultOf({ state, origin }: Job) {
  if (typeof state !== "object" || !("stored" in state)) return undefined;
  return { url: markBuilt(state.stored.archiveDownloadUrl, origin.inputs), checksum: state.stored.checksum };
}

/** The user has changed the source, or has given a deployment that the build must not replace. */
function isOvertaken(job: Job, pkg: Package): boolean {
  const result = resultOf(job);
  return result && pkg.spec.deployment?.url === result.url
    ? job.origin.inputs !== inputsOf(pkg)
    : job.origin.basis !== basisOf(pkg);
}

function environmentOf(pkg: Stored<Package>): Ref {
  return { namespace: namespaceOf(pkg), name: pkg.spec.environment.name ?? "" };
}

/** Storage tells nobody when a restore puts a file back, or when its volume loses one. We ask less as time goes on. */
function askAgainMs(
  presence: Presence,
  { status, lastTransitionTime = "" }: Partial<Condition> = {},
): number {
  if (presence === "present") return 10 * MINUTE;
  const lastedMs =
    (presence === "missing") === (status === "False") ? Date.now() - Date.parse(lastTransitionTime) : 0;
  return Math.min(Math.max(lastedMs / 10 || 0, 2 * SECOND), 2 * MINUTE);
}
