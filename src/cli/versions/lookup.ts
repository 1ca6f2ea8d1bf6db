/** Finds the versions and aliases of a function, and reads the flags `--version` and `--alias`. */

import type { FunctionPod } from "../../api/function-pods.ts";
import { versionName } from "../../api/function-target.ts";
import {
  FunctionAliases,
  FunctionVersions,
  type Fn,
  type FunctionAlias,
  type FunctionVersion,
} from "../../api/kinds.ts";
import { UserError } from "../../base/errors.ts";
import type { Stored } from "../../kube/objects.ts";
import type { Connection } from "../framework/context.ts";
import { text, type Values } from "../framework/flags.ts";
import { listObjects } from "../resources/crud.ts";
import { runsFunction, versionsIn } from "../../api/versions/pods.ts";

export const VERSION = { version: text("use this version of the function, by name or number") };
export const SELECTOR = { alias: text("use the versions that this alias serves"), ...VERSION };
export type Selector = Partial<Values<typeof SELECTOR>>;

/** Returns a version's name for `3`, `v3` or the name itself. */
export function fullVersionName(fn: string, given: string): string {
  const [, sequence] = /^v?(\d{1,15})$/.exec(given) ?? [];
  return sequence ? versionName(fn, Number(sequence)) : given;
}

export async function aliasesOf(connection: Connection, fn: string): Promise<Stored<FunctionAlias>[]> {
  return (await listObjects(connection, FunctionAliases)).filter(({ spec }) => spec.functionName === fn);
}

export async function mustGetVersion(
  { kube, namespace }: Connection,
  fn: string,
  given: string,
): Promise<Stored<FunctionVersion>> {
  const name = fullVersionName(fn, given);
  const version = await kube.get(FunctionVersions, { namespace, name });
  if (version?.spec.functionName === fn) return version;
  throw notFound(
    { what: `Version "${name}"`, fn, namespace },
    version,
    `fn versions -n ${namespace} --name ${fn}`,
  );
}

export async function mustGetAlias(
  { kube, namespace }: Connection,
  fn: string,
  name: string,
): Promise<Stored<FunctionAlias>> {
  const alias = await kube.get(FunctionAliases, { namespace, name });
  if (alias?.spec.functionName === fn) return alias;
  throw notFound(
    { what: `Alias "${name}"`, fn, namespace },
    alias,
    `alias list -n ${namespace} --function ${fn}`,
  );
}

function notFound(
  { what, fn, namespace }: { what: string; fn: string; namespace: string },
  other: FunctionVersion | FunctionAlias | undefined,
  listCommand: string,
): UserError {
  const cause = other
    ? `it belongs to function "${other.spec.functionName}"`
    : `it does not exist in namespace ${namespace}`;
  return new UserError(`${what} of function "${fn}" was not found: ${cause}. See "clad ${listCommand}".`);
}

export interface Share {
  version: string;
  percent: number;
}

/** Returns the versions that routers use for an alias, each with its share of the requests. */
export function sharesOf({ spec, status }: FunctionAlias): Share[] {
  const [version, secondary, weight = 100] = status?.resolvedVersion
    ? [status.resolvedVersion, status.resolvedSecondaryVersion, status.resolvedWeight]
    : [spec.version, spec.secondaryVersion, spec.weight];
  if (!version) return [];
  if (!secondary) return [{ version, percent: 100 }];
  return [
    { version, percent: weight },
    { version: secondary, percent: 100 - weight },
  ];
}

/** Returns a name, followed by its share unless that is all requests. */
export function withShare(name: string, percent: number): string {
  return percent === 100 ? name : `${name} (${percent}%)`;
}

export interface Selection {
  /** The part of a qualified name after the colon. */
  qualifier: string;
  versions: string[];
  /** Returns whether a pod serves the alias, or runs the version. The live function's pods serve no alias. */
  hasPod(pod: FunctionPod): boolean;
}

/** Returns what `--alias` or `--version` selects, or `undefined` if neither is given. */
export async function select(
  connection: Connection,
  live: Stored<Fn>,
  { alias, version }: Selector,
): Promise<Selection | undefined> {
  const fn = live.metadata.name;
  if (alias !== undefined && version !== undefined)
    throw new UserError("--alias and --version are mutually exclusive. Give only one of them.");
  // An unset shell variable must not select the live function.
  if (alias === "" || version === "")
    throw new UserError(`--${alias === "" ? "alias" : "version"} is empty.`);
  if (alias) {
    const versions = sharesOf(await mustGetAlias(connection, fn, alias)).map((share) => share.version);
    return { qualifier: alias, versions, hasPod: (pod) => runsFunction(pod, fn, versions) };
  }
  if (!version) return undefined;
  const { name } = (await mustGetVersion(connection, fn, version)).metadata;
  return { qualifier: name, versions: [name], hasPod: (pod) => versionsIn(pod, live).includes(name) };
}
