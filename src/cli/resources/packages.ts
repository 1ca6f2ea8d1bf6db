/** Changes the code of Packages, and waits for their builds. */

import { stripVTControlCharacters } from "node:util";
import { givenCodeHash, setCommit } from "../../api/code-origin.ts";
import { hasContent, packageNameOf } from "../../api/defaults.ts";
import { Functions, Packages, type Fn, type Package } from "../../api/kinds.ts";
import { versionOfPackage } from "../../api/packages.ts";
import { UserError } from "../../base/errors.ts";
import { MINUTE, poll, SECOND } from "../../base/time.ts";
import { currentCondition, type Condition } from "../../kube/conditions.ts";
import { refOf, type Stored } from "../../kube/objects.ts";
import type { Code } from "../archive/code.ts";
import { assignGiven } from "./common-flags.ts";
import { listObjects } from "./crud.ts";
import type { Connection } from "../framework/context.ts";
import { warnOnce, warn } from "../output/terminal.ts";
import { waitForCondition, notReady, persistsFor, FAILURE_GRACE_MS } from "./wait.ts";

const BUILD_TIMEOUT_MS = 35 * MINUTE;

export async function functionsUsing(connection: Connection, pkg: string): Promise<Stored<Fn>[]> {
  return (await listObjects(connection, Functions)).filter((fn) => packageNameOf(fn) === pkg);
}

/** Returns the Package, and throws if it holds a version's code, because a version never changes. */
export function requireOwnedByUser(pkg: Stored<Package>): Stored<Package> {
  const version = versionOfPackage(pkg);
  if (!version) return pkg;
  throw new UserError(
    `Package "${pkg.metadata.name}" holds the code of version ${version}, and is deleted with it. To run that code again, use "clad fn rollback --to ${version}".`,
  );
}

/**
 * Returns whether code is behind an image tag or a URL without a checksum. Such code is identified by its address
 * and by the `resourceversion` in the Function, so changing it takes two writes.
 */
export function isUnpinned({ source, deployment }: Code): boolean {
  const { literal, checksum, oci } = deployment ?? {};
  return !hasContent(source) && !(literal || checksum?.sum || oci?.digest);
}

export function replaceCode(
  pkg: Package,
  code: Code | undefined,
  given: Partial<Package["spec"]>,
  commit?: string,
): void {
  const [{ spec }, earlierCode] = [pkg, givenCodeHash(pkg)];
  const [was, is] = [spec.deployment?.oci, code?.deployment?.oci];
  // No flag sets the subpath or the pull Secrets, so they are kept. The digest is dropped, because it would
  // pin the old image.
  if (is) assignGiven(is, { subPath: was?.subPath, imagePullSecrets: was?.imagePullSecrets });
  // If only a source is given, the current deployment archive keeps serving until the source is built.
  Object.assign(spec, code, code && { deployment: code.deployment ?? spec.deployment });
  assignGiven(spec, given);
  // Unchanged code keeps its commit, so that a repeated deploy writes nothing.
  if (givenCodeHash(pkg) !== earlierCode) setCommit(pkg, commit);
}

/**
 * Applies checksum flags that were given without a URL. They mean that the content at the same URL has
 * changed.
 */
export function replaceChecksums(
  { spec }: Package,
  flags: { srcchecksum?: string; deploychecksum?: string },
): void {
  for (const [part, sum] of [
    ["source", flags.srcchecksum],
    ["deployment", flags.deploychecksum],
  ] as const) {
    if (!sum) continue;
    const archive = spec[part];
    if (!archive?.url)
      throw new UserError(`The Package has no ${part} URL for the checksum. Give the URL too.`);
    archive.checksum = { type: "sha256", sum: sum.toLowerCase() };
  }
}

/**
 * Writes the Package's resourceVersion into a Function. That gives the Function a new generation, so its next
 * status is known to describe this version of the code.
 */
export function bumpPackageRef({ kube }: Connection, fn: Fn, pkg: Stored<Package>): Promise<Stored<Fn>> {
  const packageref = { resourceversion: pkg.metadata.resourceVersion };
  return kube.patch(Functions, refOf(fn), { spec: { package: { packageref } } });
}

interface FollowOptions {
  /** Receives each new line of the build log. By default, the lines go to standard error. */
  onLine?: (line: string) => void;
  signal?: AbortSignal;
}

/**
 * Waits until the Package has a status. If it has a source, this waits for the build, and throws if that
 * fails.
 */
export async function requireBuilt(
  connection: Connection,
  pkg: Stored<Package>,
  options: FollowOptions = {},
): Promise<void> {
  if (!hasContent(pkg.spec.source))
    return void (await waitForCondition(connection, Packages, pkg, { signal: options.signal }));
  const condition = await followBuild(connection, pkg, options);
  if (condition?.status !== "True") throw notReady(Packages, pkg, condition);
}

async function followBuild(
  { kube }: Connection,
  pkg: Stored<Package>,
  { onLine = warn, signal }: FollowOptions,
) {
  const startedAt = performance.now();
  let condition: Condition | undefined;
  const staysFailed = persistsFor(2 * FAILURE_GRACE_MS);
  let shown = "";

  const hasEnded = async () => {
    const latest = await kube.get(Packages, refOf(pkg));
    const { buildstatus, buildlog = "" } = latest?.status ?? {};
    condition = currentCondition(latest, "BuildSucceeded");
    // Until the build begins, the log belongs to the previous build.
    const hasBegun = condition && buildstatus !== "pending";
    if (hasBegun) {
      const log = buildstatus === "running" ? buildlog.slice(0, buildlog.lastIndexOf("\n") + 1) : buildlog;
      const fresh = stripVTControlCharacters(unseenPart(shown, log)).trimEnd();
      if (fresh) fresh.split(/\r?\n|\r/).forEach((line) => onLine(line));
      shown = log;
    } else if (performance.now() - startedAt > 5 * SECOND)
      warnOnce(`Waiting for Package "${pkg.metadata.name}". ${condition?.message ?? ""}`);

    const hasFailed = staysFailed(condition?.status === "False");
    return !latest || (hasBegun && condition?.status === "True") || hasFailed;
  };
  await poll(hasEnded, { timeoutMs: BUILD_TIMEOUT_MS, everyMs: 250, signal });
  return condition;
}

/**
 * Returns the part of `log` that has not been printed yet. A Package keeps only the end of its log, so the
 * start of `shown` may no longer be in `log`.
 */
export function unseenPart(shown: string, log: string): string {
  if (log.startsWith(shown)) return log.slice(shown.length);
  for (let length = shown.length >> 1; length >= 16; length >>= 1) {
    const at = log.indexOf(shown.slice(-length));
    if (at >= 0) return log.slice(at + length);
  }
  return log;
}
