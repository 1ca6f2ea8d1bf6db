/** What the commands that deal with Packages have in common. */
import { stripVTControlCharacters } from "node:util";
import { hasContent, packageNameOf } from "../../api/defaults.ts";
import { Functions, Packages, type Fn, type Package } from "../../api/kinds.ts";
import { UserError } from "../../base/errors.ts";
import { MINUTE, poll, SECOND } from "../../base/time.ts";
import { currentCondition, type Condition } from "../../kube/conditions.ts";
import { refOf, type KubeObject, type Stored } from "../../kube/objects.ts";
import type { Code } from "../archive/code.ts";
import { assignGiven, listObjects } from "./crud.ts";
import type { Connection } from "../framework/context.ts";
import { note, remark } from "../output/terminal.ts";
import { awaitVerdict, notReady, SETTLING_MS } from "./wait.ts";

const BUILD_PATIENCE_MS = 35 * MINUTE;

export function namesOf(objects: KubeObject[]): string {
  return objects.map((object) => refOf(object).name).join(", ");
}

export async function functionsUsing(connection: Connection, pkg: string): Promise<Stored<Fn>[]> {
  return (await listObjects(connection, Functions)).filter((fn) => packageNameOf(fn) === pkg);
}

export function replaceCode(
  { spec }: Package,
  code: Code | undefined,
  given: Partial<Package["spec"]>,
): void {
  const [was, is] = [spec.deployment?.oci, code?.deployment?.oci];
  // No flag gives the folder or the pull Secrets, so they stay. A digest would pin the old image.
  if (is) assignGiven(is, { subPath: was?.subPath, imagePullSecrets: was?.imagePullSecrets });
  // With a source alone, the present code goes on serving until that has been built.
  Object.assign(spec, code, code && { deployment: code.deployment ?? spec.deployment });
  assignGiven(spec, given);
}

/** A checksum by itself says that what lies at the same URL has changed. */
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

/** Gives the Function a new generation, so that the next word on it is known to be about this version of the code. */
export function announceTo({ kube }: Connection, fn: Fn, pkg: Stored<Package>): Promise<Stored<Fn>> {
  const packageref = { resourceversion: pkg.metadata.resourceVersion };
  return kube.patch(Functions, refOf(fn), { spec: { package: { packageref } } });
}

interface Following {
  /** Given each line of the build's log as it comes. By default they go to standard error. */
  onLine?: (line: string) => void;
  signal?: AbortSignal;
}

/** Waits for the Package's status, and for its build if it has a source. */
export async function requireBuilt(
  connection: Connection,
  pkg: Stored<Package>,
  following: Following = {},
): Promise<void> {
  if (!hasContent(pkg.spec.source))
    return void (await awaitVerdict(connection, Packages, pkg, { signal: following.signal }));
  const verdict = await followBuild(connection, pkg, following);
  if (verdict?.status !== "True") throw notReady(Packages, pkg, verdict);
}

async function followBuild(
  { kube }: Connection,
  pkg: Stored<Package>,
  { onLine = remark, signal }: Following,
) {
  const startedAt = performance.now();
  let verdict: Condition | undefined;
  let falseSince = Infinity;
  let shown = "";

  const hasEnded = async () => {
    const latest = await kube.get(Packages, refOf(pkg));
    const { buildstatus, buildlog = "" } = latest?.status ?? {};
    verdict = currentCondition(latest, "BuildSucceeded");
    // Until then, the log is that of the build before.
    const hasBegun = verdict && buildstatus !== "pending";
    if (hasBegun) {
      const log = buildstatus === "running" ? buildlog.slice(0, buildlog.lastIndexOf("\n") + 1) : buildlog;
      const fresh = stripVTControlCharacters(unseenPart(shown, log)).trimEnd();
      if (fresh) fresh.split(/\r?\n|\r/).forEach((line) => onLine(line));
      shown = log;
    } else if (performance.now() - startedAt > 5 * SECOND)
      note(`Waiting for Package "${pkg.metadata.name}". ${verdict?.message ?? ""}`);

    falseSince = verdict?.status === "False" ? Math.min(falseSince, performance.now()) : Infinity;
    return (
      !latest || (hasBegun && verdict?.status === "True") || performance.now() - falseSince > 2 * SETTLING_MS
    );
  };
  await poll(hasEnded, { timeoutMs: BUILD_PATIENCE_MS, everyMs: 250, signal });
  return verdict;
}

/** A Package holds only the end of its log, so what has been shown may have lost its beginning since. */
export function unseenPart(shown: string, log: string): string {
  if (log.startsWith(shown)) return log.slice(shown.length);
  for (let length = shown.length >> 1; length >= 16; length >>= 1) {
    const at = log.indexOf(shown.slice(-length));
    if (at >= 0) return log.slice(at + length);
  }
  return log;
}
