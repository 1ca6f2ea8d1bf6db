/** Makes the writes of an apply, so that each function changes once and its code has a commit. */

import { resolve } from "node:path";
import { givenCodeHash, setCommit } from "../../api/code-origin.ts";
import { packageNameOf } from "../../api/defaults.ts";
import { Functions, Packages, type Fn, type Package } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { groupBy } from "../../base/data.ts";
import type { KubeClient } from "../../kube/client.ts";
import { keyOf, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { print } from "../output/terminal.ts";
import { commitFinder } from "../versions/commit.ts";
import { clearDevMark, type DeployOptions } from "../versions/deploy.ts";
import { asOneChange } from "../versions/one-change.ts";
import { rootOf } from "./archives.ts";
import { entriesOf, titleOf, type SpecObject, type Specs } from "./model.ts";
import type { ClusterObject } from "./ownership.ts";
import { retryOnConflict, write, type ApplyStep } from "./plan.ts";
import { ARCHIVE_PARTS, uploadNameOf } from "./references.ts";
import { assignGiven } from "../resources/common-flags.ts";
import { isUnpinned } from "../resources/packages.ts";

export interface AppliedObject extends ClusterObject {
  /** Whether this apply created or updated the object. */
  isChanged: boolean;
}

/** Returns the commit of a Package's code. It runs git only when it is called. */
export type CommitOf = (pkg: Package) => Promise<string | undefined>;

/** Call this before the plan is made, because the plan replaces each `archive://` URL with its archive. */
export function commitsOf(specs: Specs): CommitOf {
  const uploads = new Map(specs.uploads.map((upload) => [upload.name, upload]));
  const filesOf = ({ spec }: Package) =>
    ARCHIVE_PARTS.flatMap((part) => {
      const upload = uploads.get(uploadNameOf(spec[part]) ?? "");
      return upload?.include.map((path) => resolve(rootOf(specs, upload), path)) ?? [];
    });
  const files = new Map(entriesOf(specs, Packages).map(({ object }) => [object, filesOf(object)]));
  const find = commitFinder();
  return (pkg) => find(files.get(pkg) ?? []);
}

/** Returns the existing Functions of the plan, as they were before the apply. */
export function storedFunctions(steps: ApplyStep[]): Stored<Fn>[] {
  return steps.flatMap(({ entry, stored }) =>
    entry.kind === Functions && stored ? (stored as Stored<Fn>) : [],
  );
}

/** Returns the Functions that keep their version, because the plan writes neither them nor their Packages. */
export function unchangedFunctions(steps: ApplyStep[]): Stored<Fn>[] {
  const written = writtenPackages(steps);
  return storedFunctions(steps.filter(({ needsWrite }) => !needsWrite)).filter(
    (fn) => !written.has(packageKeyOf(fn)),
  );
}

function writtenPackages(steps: ApplyStep[]): Set<string> {
  return new Set(
    steps.flatMap(({ entry, needsWrite }) =>
      needsWrite && entry.kind === Packages ? keyOf(refOf(entry.object)) : [],
    ),
  );
}

export async function writeAll(
  kube: KubeClient,
  steps: ApplyStep[],
  { signal, isDev, commitOf }: DeployOptions & { commitOf: CommitOf },
): Promise<AppliedObject[]> {
  if (!isDev) for (const fn of storedFunctions(steps)) await clearDevMark(kube, fn);
  const functionSteps = steps.filter(({ entry }) => entry.kind === Functions);
  const usersOf = groupBy(functionSteps, ({ entry }) => packageKeyOf(entry.object as Fn));
  /** The `resourceversion` that a Function gets, because its Package has a new address for unpinned code. */
  const newReferences = new Map<ApplyStep, string | undefined>();

  return asOneChange(kube, signal, async (change) => {
    const writePackage = async (step: ApplyStep) => {
      const pkg = step.entry.object as Package;
      const users = usersOf.get(keyOf(refOf(pkg))) ?? [];
      const commit = isDev ? undefined : await commitOf(pkg);
      for (const { stored, needsWrite } of users)
        if (stored && (needsWrite || isUnpinned(pkg.spec))) await change.begin(refOf(stored));
      const written = await writeStep<Package>(kube, step, (next, stored) => {
        const hasNewCode = !stored || givenCodeHash(next) !== givenCodeHash(stored);
        if (hasNewCode && !pkg.metadata?.annotations?.[Annotation.commit]) setCommit(next, commit);
      });
      if (isUnpinned(pkg.spec))
        for (const user of users) newReferences.set(user, written.metadata.resourceVersion);
      return written;
    };
    const writeFunction = (step: ApplyStep) =>
      writeStep<Fn>(kube, step, (next) => {
        assignGiven(next.spec.package.packageref ?? {}, { resourceversion: newReferences.get(step) });
        change.end(next);
      });

    const applied: AppliedObject[] = [];
    for (const step of steps) {
      const { kind } = step.entry;
      const isChanged = step.needsWrite || newReferences.has(step);
      const writeIt =
        kind === Packages ? writePackage : kind === Functions ? writeFunction : () => writeStep(kube, step);
      const object = isChanged ? await writeIt(step) : step.stored;
      if (object) applied.push({ kind, object, isChanged });
    }
    return applied;
  });
}

/** Writes one object, after `edit` has changed it. */
async function writeStep<T extends SpecObject>(
  kube: KubeClient,
  step: ApplyStep,
  edit?: (next: T, stored: T | undefined) => void,
): Promise<Stored<SpecObject>> {
  const desired: ApplyStep["desired"] = (stored) => {
    const next = step.desired(stored);
    edit?.(next as T, stored as T | undefined);
    return next;
  };
  const written = await retryOnConflict(kube, step, (latest) => write(kube, { ...step, desired }, latest));
  print(`${titleOf(step.entry)} ${step.stored ? "updated" : "created"}`);
  return written;
}

function packageKeyOf(fn: Fn): string {
  return keyOf({ namespace: namespaceOf(fn), name: packageNameOf(fn) });
}
