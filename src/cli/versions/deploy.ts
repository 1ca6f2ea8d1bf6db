/** The steps of a deploy that concern versions: marking those of `clad dev`, and naming the one that was made. */

import { DEV_ANNOTATION, isDevVersion } from "../../api/code-origin.ts";
import { Functions, FunctionVersions, type Fn } from "../../api/kinds.ts";
import { groupBy } from "../../base/data.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { currentCondition } from "../../kube/conditions.ts";
import { namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import { requireLoaded } from "../client/load-check.ts";
import { print, warnOnce } from "../output/terminal.ts";

export interface DeployOptions {
  /** Ends a wait for a build or a load, and never interrupts a write. */
  signal?: AbortSignal;
  /** Whether `clad dev` is deploying. It records no commit, and does not wait for the version. */
  isDev?: boolean;
}

const devMark = (value: string | null) => ({ metadata: { annotations: { [DEV_ANNOTATION]: value } } });

/** Makes the function's next versions count as those of `clad dev`, or as releases again. */
export function setDevMark(kube: KubeClient, fn: Ref, isDev: boolean): Promise<Stored<Fn> | undefined> {
  return kube.patch(Functions, fn, devMark(isDev ? new Date().toISOString() : null)).catch(ignoreStatus(404));
}

/** Removes the mark that a `clad dev` has left on a Function, because the caller is about to deploy a release. */
export async function clearDevMark(kube: KubeClient, fn: Stored<Fn>): Promise<void> {
  if (fn.metadata.annotations?.[DEV_ANNOTATION]) await setDevMark(kube, refOf(fn), false);
}

/** Turns the versions that the functions run into releases, if `clad dev` has made them. */
export async function keepAsReleases(kube: KubeClient, functions: Stored<Fn>[]): Promise<void> {
  const versioned = functions.filter(({ status }) => status?.version);
  for (const [namespace, group] of groupBy(versioned, namespaceOf)) {
    const names = new Set(group.map(({ status }) => status?.version));
    const fieldSelector = names.size === 1 ? `metadata.name=${[...names].join()}` : undefined;
    const list = await kube
      .list(FunctionVersions, { namespace, fieldSelector, metadataOnly: true })
      .catch(ignoreStatus(403));
    for (const version of list?.items ?? [])
      if (names.has(version.metadata.name) && isDevVersion(version))
        await kube.patch(FunctionVersions, refOf(version), devMark(null)).catch(ignoreStatus(404));
  }
}

/**
 * Waits until the functions serve their new code, and prints each version that differs from the one in `before`,
 * which holds the Functions as they were before the first write. `isRequested` says that the last write has
 * already requested the load.
 */
export async function finishDeploy(
  kube: KubeClient,
  functions: Stored<Fn>[],
  before: Stored<Fn>[],
  { signal, isDev, isRequested }: DeployOptions & { isRequested?: boolean } = {},
): Promise<void> {
  const latest = await requireLoaded(kube, functions, { signal, isRequested, awaitsVersion: !isDev });
  if (isDev) return;
  const earlier = new Map(before.map(({ metadata, status }) => [metadata.uid, status?.version]));
  for (const fn of latest) {
    const [{ name, uid }, version] = [fn.metadata, fn.status?.version];
    const published = currentCondition(fn, "Published");
    if (published?.status === "False")
      warnOnce(`Function "${name}" has no new version. ${published.message}`);
    else if (version && version !== earlier.get(uid)) print(`Function "${name}" runs version ${version}`);
  }
  await keepAsReleases(kube, latest);
}
