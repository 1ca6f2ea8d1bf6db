/** Decides which versions of a Function are no longer needed. */

import type { KubeClient } from "../../kube/client.ts";
import type { Kind, KubeObject } from "../../kube/objects.ts";
import { versionNamesIn } from "../alias-targets.ts";
import { isDevVersion } from "../code-origin.ts";
import * as kinds from "../kinds.ts";
import {
  fallbackVersion,
  hasLoaded,
  isRolledBack,
  newestFirst,
  rollbackTarget,
  type Version,
} from "./history.ts";

/** The objects of a namespace that can name a version. A tool names an alias, and so needs no entry. */
export interface VersionUsers {
  aliases: kinds.FunctionAlias[];
  triggers: { spec: { functionref?: { version?: string } } }[];
  canaries: kinds.CanaryConfig[];
}

/** Lists the users from the API server, and throws if any list fails. */
export async function listVersionUsers(
  kube: KubeClient,
  namespace: string,
  signal?: AbortSignal,
): Promise<VersionUsers> {
  const list = async <T extends KubeObject>(kind: Kind<T>) =>
    (await kube.list(kind, { namespace }, { signal })).items;
  const [aliases, canaries, ...triggers] = await Promise.all([
    list(kinds.FunctionAliases),
    list(kinds.CanaryConfigs),
    list(kinds.HttpTriggers),
    list(kinds.TimeTriggers),
    list(kinds.WatchTriggers),
    list(kinds.QueueTriggers),
  ]);
  return { aliases, canaries, triggers: triggers.flat() };
}

/** Returns the names of the versions that these aliases send requests to, or are about to. */
export function versionsOfAliases(aliases: kinds.FunctionAlias[], versions: Version[]): string[] {
  const digestKey = ({ spec }: kinds.FunctionAlias | Version) =>
    `${spec.functionName} ${spec.packageDigest ?? ""}`;
  const newest = new Map(
    newestFirst(versions)
      .reverse()
      .map((each) => [digestKey(each), each.metadata.name]),
  );
  return aliases.flatMap((alias) => [versionNamesIn(alias), newest.get(digestKey(alias)) ?? []].flat());
}

/**
 * Returns the versions of one Function that can be deleted, oldest first. Beside the newest `retain`, it keeps
 * the live version, the fallback, each version that a user names, and the target of each next rollback.
 * The versions of `clad dev` do not count toward `retain`, and only the newest and the newest loaded one stay.
 */
export function expiredVersions(
  versions: Version[],
  { retain, live, users }: { retain: number; live: Version | undefined; users: VersionUsers },
): Version[] {
  // Without a live version, the target is the version that the Function ran last.
  const releases = newestFirst(versions).filter((version) => !isDevVersion(version));
  const previous = retain > 1 || !live ? rollbackTarget(releases, live) : undefined;
  const sorted = newestFirst(versions);
  const dev = sorted.filter(isDevVersion);
  const kept = [
    ...releases.slice(0, Math.max(retain, 1)),
    ...[live, previous, fallbackVersion(versions), dev[0], dev.find(hasLoaded)],
    sorted.find((version) => !isRolledBack(version)),
  ];
  const needed = new Set([
    ...kept.map((version) => version?.metadata.name),
    ...versionsOfAliases(users.aliases, versions),
    ...users.aliases.map(({ status }) => status?.history?.at(-1)?.version),
    ...users.triggers.map(({ spec }) => spec.functionref?.version),
    ...users.canaries.flatMap(({ spec }) => [spec.oldfunction, spec.newfunction]),
  ]);
  return sorted.filter(({ metadata }) => !needed.has(metadata.name)).reverse();
}
