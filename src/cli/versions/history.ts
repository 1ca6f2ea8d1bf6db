/** Reads a function together with its Package and its versions. */

import { packageNameOf } from "../../api/defaults.ts";
import { Functions, Packages, type Fn, type Package } from "../../api/kinds.ts";
import { contentOfFunction } from "../../api/versions/content.ts";
import { fallbackVersion, hasLoaded, liveVersion, type Version } from "../../api/versions/history.ts";
import { listVersions } from "../../api/versions/store.ts";
import { belongsTo } from "../../api/versions/target-cache.ts";
import type { Stored } from "../../kube/objects.ts";
import type { Connection } from "../framework/context.ts";
import { mustGet } from "../resources/crud.ts";

export interface History {
  fn: Stored<Fn>;
  pkg: Stored<Package> | undefined;
  /** Newest first. */
  versions: Version[];
  /** The version that has the Function's present code and settings. */
  live: Version | undefined;
}

export async function readHistory(connection: Connection, name: string): Promise<History> {
  const { kube, namespace } = connection;
  const fn = await mustGet(connection, Functions, name);
  const [pkg, listed] = await Promise.all([
    packageNameOf(fn) ? kube.get(Packages, { namespace, name: packageNameOf(fn) }) : undefined,
    listVersions(kube, { namespace, name }),
  ]);
  const versions = listed.filter((version) => belongsTo(version, fn));
  return { fn, pkg, versions, live: liveVersion(versions, contentOfFunction(fn, pkg)) };
}

/** Returns the version that serves the function's requests. It is an earlier one while newer code cannot run. */
export function servingVersion({ fn, live, versions }: History): Version | undefined {
  const isFailing = fn.spec.versioning?.mode === "auto" && (!live || hasLoaded(live) === false);
  return (isFailing ? fallbackVersion(versions) : undefined) ?? live;
}

/** Says that a function has no versions, and how it gets them. */
export function noVersionsMessage({ metadata: { name, namespace }, spec }: Stored<Fn>): string {
  const flags = `-n ${namespace} --name ${name}`;
  const fix = {
    off: `To keep its present code and each later deploy as a version, run "clad fn update ${flags} --versioning auto".`,
    manual: `Run "clad fn publish ${flags}" to make one.`,
    auto: `The first is published when its code is built. See "clad fn describe ${flags}".`,
  }[spec.versioning ? (spec.versioning.mode ?? "auto") : "off"];
  return `Function "${name}" has no versions. ${fix}`;
}

export function unpinnedMessage({ metadata }: Version): string {
  return `Version ${metadata.name} has only the address of its code, which is an image tag or a URL without a checksum. It runs whatever is at that address.`;
}
