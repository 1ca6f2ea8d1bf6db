/** Writes to a Package what its build has come to. */
import { Packages, type Package } from "../api/kinds.ts";
import { markBuilt, transformPackage } from "../api/packages.ts";
import { jitter } from "../base/time.ts";
import { currentCondition, timestamp, writeStatus } from "../kube/conditions.ts";
import type { Informer } from "../kube/informer.ts";
import { refOf, type Stored } from "../kube/objects.ts";
import type { Reconciler } from "../kube/work-queue.ts";
import { askAgainMs, presenceOf } from "./archive-check.ts";
import type { Job } from "./running-builds.ts";
import { basisOf, inputsOf, needsBuild, readinessOf } from "./package-status.ts";
import { advance, type Workshop } from "./state-machine.ts";

export function packageReconciler(workshop: Workshop, packages: Informer<Package>): Reconciler {
  const { context, jobs, retries } = workshop;
  const { kube, tenants } = context;

  return async (ref, signal) => {
    const known = packages.get(ref);
    const job = jobs.get(ref);
    if (job && (!known || isOvertaken(job, known) || tenants.phaseOf(ref.namespace) !== "active"))
      jobs.drop(ref);
    if (!known || !needsBuild(known)) retries.forget(ref);
    if (!known || !tenants.serves(ref.namespace) || !tenants.hasRoleBindings(ref.namespace)) return undefined;

    const hadEnded = jobs.hasEnded(ref);
    const pkg = await withResult(workshop, known, signal);
    const presence = await presenceOf(pkg, "deployment", context, signal);
    // A build that has ended since is left to the pass that its end brings.
    if (!hadEnded && jobs.hasEnded(ref)) return undefined;
    const step = await advance(workshop, pkg, presence, signal);

    const { buildstatus, verdict, fields } = step;
    const moved =
      buildstatus === pkg.status?.buildstatus ? {} : { lastUpdateTimestamp: timestamp(new Date()) };
    const verdicts = { Ready: readinessOf(pkg, step, presence), BuildSucceeded: verdict };
    const written = await writeStatus({ kube, kind: Packages, signal }, pkg, verdicts, {
      buildstatus,
      ...moved,
      ...fields,
    });
    if (hadEnded) jobs.drop(ref);
    else jobs.noteSaved(ref, fields?.buildlog);
    if (written) packages.updateFromWrite(written);
    const requeueAfterMs =
      step.requeueAfterMs ?? (presence && askAgainMs(presence, currentCondition(pkg, "Ready")));
    return requeueAfterMs ? { requeueAfterMs: jitter(requeueAfterMs) } : undefined;
  };
}

/** Puts a finished build into the spec. Gives the Package as it is then. */
async function withResult(
  { context: { kube }, jobs }: Workshop,
  pkg: Stored<Package>,
  signal: AbortSignal,
): Promise<Stored<Package>> {
  const job = jobs.get(refOf(pkg));
  const result = job && resultOf(job);
  if (!result || pkg.spec.deployment?.url === result.url) return pkg;
  const deployment = { type: "url", ...result, literal: null, oci: null };
  const patch = { metadata: { resourceVersion: pkg.metadata.resourceVersion }, spec: { deployment } };
  return transformPackage(await kube.patch(Packages, refOf(pkg), patch, { signal }));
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
