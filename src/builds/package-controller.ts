/** Reconciles Packages: starts their builds, writes each result to the spec, and reports progress in the status. */

import { Packages, type Package } from "../api/kinds.ts";
import { markBuilt, transformPackage } from "../api/packages.ts";
import { jitter } from "../base/time.ts";
import { currentCondition, timestamp } from "../kube/conditions.ts";
import { Controller, watch, watchSync } from "../kube/controller.ts";
import type { Informer } from "../kube/informer.ts";
import { keyOf, namespaceOf, refOf, type Stored } from "../kube/objects.ts";
import { checkArchive, recheckAfterMs } from "./archive-check.ts";
import { environmentRefOf } from "./builder-pod.ts";
import { inputsHashOf, needsBuild, packageReadiness, specHashOf } from "./package-status.ts";
import type { Build } from "./running-builds.ts";
import { advanceBuild, type BuildDeps } from "./state-machine.ts";

export function packageController(deps: BuildDeps, packages: Informer<Package>): Controller<Package> {
  const { context, builders, builds, retries } = deps;
  const { tenants } = context;
  const index = packages.index((pkg) =>
    pkg.spec.source ? [keyOf(environmentRefOf(pkg)), namespaceOf(pkg)] : [],
  );
  /** Returns the Packages that have a source, by namespace or by the key of their Environment. */
  const withSource = (key: string) => index(key).map(refOf);

  const controller: Controller<Package> = new Controller(context, {
    name: "package",
    for: packages,
    namespaceWatches: [tenants],
    watches: [
      watch(builders, (environment) => withSource(keyOf(environment))),
      watchSync(builders.environments, withSource),
      // The end of a build frees capacity for the tenant's other Packages.
      watch(builds, ({ pkg }, event) => (event === "ended" ? withSource(pkg.namespace) : [pkg])),
    ],
    // An offboarded tenant's cache never syncs again, but its builds must still be stopped.
    hasSynced: () => true,
    async reconcile({ ref, object, signal }) {
      const build = builds.get(ref);
      if (build && (!object || isSuperseded(build, object) || tenants.phaseOf(ref.namespace) !== "active"))
        builds.remove(ref);
      if (!object || !needsBuild(object)) retries.forget(ref);
      if (!object || !tenants.serves(ref.namespace) || !tenants.hasRoleBindings(ref.namespace))
        return undefined;

      const hadEnded = builds.hasEnded(ref);
      const pkg = await writeDeployment(deps, object, signal);
      const availability = await checkArchive(pkg, "deployment", context, signal);
      // If the build ended in the meantime, its result is not in the spec yet. Its end has queued another reconcile.
      if (!hadEnded && builds.hasEnded(ref)) return undefined;
      const step = await advanceBuild(deps, pkg, availability, signal);

      const { buildstatus } = step;
      const lastUpdateTimestamp = buildstatus === pkg.status?.buildstatus ? undefined : timestamp(new Date());
      const conditions = { Ready: packageReadiness(pkg, step, availability), BuildSucceeded: step.condition };
      const fields = { buildstatus, lastUpdateTimestamp, ...step.fields };
      // The status is written here, because the build may be removed only after its result has been stored.
      await controller.writeStatus(pkg, { conditions, fields }, signal);
      if (hadEnded) builds.remove(ref);
      else builds.markLogSaved(ref, fields.buildlog);

      const delayMs =
        step.requeueAfterMs ?? (availability && recheckAfterMs(availability, currentCondition(pkg, "Ready")));
      return delayMs ? { requeueAfterMs: jitter(delayMs) } : undefined;
    },
  });
  return controller;
}

/** Writes the archive of a successful build to `spec.deployment`, and returns the Package as it is afterwards. */
async function writeDeployment({ context, builds }: BuildDeps, pkg: Stored<Package>, signal: AbortSignal) {
  const build = builds.get(refOf(pkg));
  const archive = build && archiveOf(build);
  if (!archive || pkg.spec.deployment?.url === archive.url) return pkg;
  const deployment = { type: "url", ...archive, literal: null, oci: null };
  const patch = { metadata: { resourceVersion: pkg.metadata.resourceVersion }, spec: { deployment } };
  return transformPackage(await context.kube.patch(Packages, refOf(pkg), patch, { signal }));
}

function archiveOf({ state, hashes }: Build) {
  if (state.phase !== "succeeded") return undefined;
  return { url: markBuilt(state.upload.archiveDownloadUrl, hashes.inputs), checksum: state.upload.checksum };
}

/** Returns whether, since the build started, the user has changed the source or set a deployment of their own. */
function isSuperseded(build: Build, pkg: Package): boolean {
  const archive = archiveOf(build);
  return archive && pkg.spec.deployment?.url === archive.url
    ? build.hashes.inputs !== inputsHashOf(pkg)
    : build.hashes.spec !== specHashOf(pkg);
}
