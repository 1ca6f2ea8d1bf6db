/** Implements `spec validate` and `spec apply`. An apply runs every possible check before its first write. */

import { packageNameOf } from "../../api/defaults.ts";
import {
  FunctionAliases,
  Functions,
  HttpTriggers,
  Packages,
  TimeTriggers,
  WatchTriggers,
  type Archive,
  type Fn,
  type Package,
} from "../../api/kinds.ts";
import { isBuilding } from "../../api/packages.ts";
import { counted, getOrCreate, groupBy } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import type { KubeClient } from "../../kube/client.ts";
import { keyOf, namespaceOf, refOf, type Kind, type Stored } from "../../kube/objects.ts";
import { ConnectionError } from "../../kube/transport.ts";
import { withTempDir } from "../archive/code.ts";
import { formatError } from "../framework/format-error.ts";
import { isTenant, notATenantMessage } from "../resources/crud.ts";
import { bumpPackageRef, isUnpinned, requireBuilt } from "../resources/packages.ts";
import type { Session } from "../framework/context.ts";
import { print, warn } from "../output/terminal.ts";
import { uploadFile } from "../client/storage.ts";
import { requireReady } from "../resources/wait.ts";
import { packAll, type PackedArchive } from "./archives.ts";
import { labelWithCommit } from "./commit-label.ts";
import { Diagnostics, titleOf, type SpecObject, type Specs } from "./model.ts";
import { setMissingOrigins, namespacesOf } from "./ownership.ts";
import { makePlan, dryRun, type ApplyStep } from "./plan.ts";
import { readSpecs, type SpecLocation } from "./read.ts";
import { ARCHIVE_PARTS, checkReferences, assignNamespace, uploadNameOf } from "./references.ts";
import { dryRunDelete, deleteAll, warnOtherOrigin } from "./prune.ts";
import { finishDeploy, keepAsReleases, type DeployOptions } from "../versions/deploy.ts";
import { warnAboutCanaries } from "./canaries.ts";
import { commitsOf, storedFunctions, unchangedFunctions, writeAll, type AppliedObject } from "./write.ts";
import { checkVariables } from "./variables.ts";

export interface ValidateFlags extends SpecLocation {
  allowconflicts?: boolean;
  "force-namespace"?: boolean;
}

export interface ApplyFlags extends ValidateFlags {
  delete?: boolean;
  wait?: boolean;
  "dry-run"?: boolean;
  validation?: boolean;
  commitlabel?: boolean;
}

async function load(flags: ValidateFlags, namespace: string, diagnostics: Diagnostics): Promise<Specs> {
  const specs = await readSpecs(flags, diagnostics);
  assignNamespace(specs, namespace, flags["force-namespace"] ?? false, diagnostics);
  checkReferences(specs, diagnostics);
  checkVariables(specs, [], diagnostics);
  return specs;
}

/** Returns the namespaces of the specs that are tenants, and reports the others. */
async function tenantsOf(kube: KubeClient, specs: Specs, report: Diagnostics["warn"]): Promise<string[]> {
  const tenants = [];
  for (const namespace of namespacesOf(specs)) {
    const first = specs.entries.find(({ object }) => namespaceOf(object) === namespace);
    const message = notATenantMessage(namespace).replace(/\.$/, " and --force-namespace.");
    if (await isTenant({ kube, namespace })) tenants.push(namespace);
    else if (first) report(first.source, ["metadata", "namespace"], message);
  }
  return tenants;
}

export async function validate(
  flags: ValidateFlags & { offline?: boolean },
  session: Session,
): Promise<void> {
  const warnOffline = (error: unknown) => void warn(`Only the files were validated. ${formatError(error)}`);
  const connection = flags.offline ? undefined : await session.connect().catch(warnOffline);
  const diagnostics = new Diagnostics();
  const specs = await load(flags, connection?.namespace ?? session.givenNamespace ?? "default", diagnostics);
  const packed = await withTempDir((scratch) => packAll(specs, scratch, diagnostics, true));
  diagnostics.flush();

  if (connection) {
    const { kube } = connection;
    try {
      const namespaces = await tenantsOf(kube, specs, (source, path, text) =>
        diagnostics.warn(source, path, `The cluster did not validate the objects in this namespace. ${text}`),
      );
      const { steps } = await makePlan(specs, { kube, namespaces, packed, diagnostics, ...flags });
      await dryRun(kube, steps, diagnostics);
      await warnAboutCanaries(kube, steps, diagnostics);
    } catch (error) {
      if (!(error instanceof ConnectionError)) throw error;
      warnOffline(error);
    }
  }
  diagnostics.flush();
  const counts = [...groupBy(specs.entries, ({ kind }) => kind.kind)].map(([kind, { length }]) =>
    counted(length, kind),
  );
  print(`The specs are valid: ${counts.join(", ") || "no objects"}.`);
}

export interface ApplyOptions extends DeployOptions {
  /** Runs when the specs and their archives have no error, before the cluster is asked about them. */
  onRead?: (specs: Specs) => Promise<void>;
  /** Leaves out the last line, for a caller that reports the result itself. */
  isQuiet?: boolean;
}

export async function apply(flags: ApplyFlags, session: Session, options: ApplyOptions = {}): Promise<void> {
  const { kube, namespace } = await session.connect();
  const diagnostics = new Diagnostics({ strict: flags.validation });
  const specs = await load(flags, namespace, diagnostics);
  if (flags.commitlabel) await labelWithCommit(specs);
  const isDryRun = flags["dry-run"] ?? false;
  const commitOf = commitsOf(specs);

  const { steps, origin, removed, stillReferenced, fromOtherOrigin } = await withTempDir(async (scratch) => {
    const packed = await packAll(specs, scratch, diagnostics, false);
    diagnostics.flush();
    await options.onRead?.(specs);
    const namespaces = await tenantsOf(kube, specs, (...args) => diagnostics.error(...args));
    diagnostics.flush();
    const plan = await makePlan(specs, { kube, namespaces, packed, diagnostics, ...flags });
    await dryRun(kube, plan.steps, diagnostics);
    await warnAboutCanaries(kube, plan.steps, diagnostics);
    diagnostics.flush();
    if (!isDryRun) await uploadAll(kube, plan.steps, packed);
    return plan;
  });
  const toDelete = flags.delete ? removed : [];
  if (flags.delete) {
    warnOtherOrigin(fromOtherOrigin);
    for (const each of stillReferenced)
      warn(`${titleOf(each)} is kept, because the specs still refer to it.`);
  }
  await dryRunDelete(kube, toDelete);

  const applied = isDryRun ? [] : await writeAll(kube, steps, { ...options, commitOf });
  if (isDryRun)
    for (const { entry, stored } of steps.filter(({ needsWrite }) => needsWrite))
      print(`${titleOf(entry)} would be ${stored ? "updated" : "created"}`);
  await setMissingOrigins(kube, applied, origin);
  await deleteAll(kube, toDelete, isDryRun);
  if (toDelete.length === 0 && !steps.some(({ needsWrite }) => needsWrite)) print("Everything up to date.");
  if (isDryRun) return;
  if (!flags.wait) return keepAsReleases(kube, options.isDev ? [] : unchangedFunctions(steps));
  await waitUntilReady(kube, applied, storedFunctions(steps), options);
  if (!options.isQuiet) print("Everything is ready.");
}

/**
 * Uploads each large archive once for each tenant that needs it. An upload has no effect until a Package
 * refers to it.
 */
async function uploadAll(
  kube: KubeClient,
  steps: ApplyStep[],
  packed: Map<string, PackedArchive>,
): Promise<void> {
  const uploads = new Map<string, Promise<Archive>>();
  for (const step of steps.filter(({ entry, needsWrite }) => needsWrite && entry.kind === Packages)) {
    const [{ spec }, desired] = [step.entry.object as Package, step.desired(step.stored) as Package];
    const namespace = namespaceOf(desired);
    for (const part of ARCHIVE_PARTS) {
      const file = packed.get(uploadNameOf(desired.spec[part]) ?? "")?.file;
      if (!file) continue;
      const uploaded = await getOrCreate(uploads, `${namespace} ${file}`, () =>
        uploadFile({ kube, namespace }, file),
      );
      spec[part] = { type: "url", ...uploaded };
    }
  }
}

/**
 * Waits for builds, printing their logs, and then for functions, aliases and triggers. It reports all failures of the
 * first stage that fails.
 */
async function waitUntilReady(
  kube: KubeClient,
  applied: AppliedObject[],
  before: Stored<Fn>[],
  options: DeployOptions,
): Promise<void> {
  const { signal } = options;
  const connectionFor = (object: SpecObject) => ({ kube, namespace: namespaceOf(object) });
  const each = async <T extends SpecObject>(
    kind: Kind<T>,
    check: (object: Stored<T>, isChanged: boolean) => Promise<void>,
  ) => {
    const checks = applied.flatMap((item) =>
      item.kind === kind ? check(item.object as Stored<T>, item.isChanged) : [],
    );
    const failures = (await Promise.allSettled(checks)).flatMap((result) =>
      result.status === "rejected" ? formatError(result.reason) : [],
    );
    signal?.throwIfAborted();
    if (failures.length > 0) throw new UserError(failures.join("\n"));
  };

  const changed = new Map<string, Stored<Package>>();
  await each(Packages, async (pkg, isChanged) => {
    const showsLog = isChanged || pkg.status?.buildstatus !== "succeeded";
    const onLine = (line: string) => showsLog && print(`${pkg.metadata.name} | ${line}`);
    await requireBuilt(connectionFor(pkg), pkg, { onLine, signal });
    // `writeAll` has already given the Functions of unpinned code a new generation.
    if ((isChanged || isBuilding(pkg)) && !isUnpinned(pkg.spec)) changed.set(keyOf(refOf(pkg)), pkg);
  });
  const functions: Stored<Fn>[] = [];
  await each(Functions, async (fn) => {
    const pkg = changed.get(keyOf({ namespace: namespaceOf(fn), name: packageNameOf(fn) }));
    functions.push(pkg ? await bumpPackageRef(connectionFor(fn), fn, pkg) : fn);
  });
  await finishDeploy(kube, functions, before, options);
  // Message queue triggers are not awaited, because a later step often sets up their broker.
  for (const kind of [FunctionAliases, HttpTriggers, TimeTriggers, WatchTriggers] as Kind<SpecObject>[])
    await each(kind, (trigger) => requireReady(connectionFor(trigger), kind, trigger, signal));
}
