/** The `clad function rollback` command, which returns a function or an alias to an earlier version. */

import { isDeepStrictEqual } from "node:util";
import { setCommit } from "../../../api/code-origin.ts";
import { referencesOf, type ReferenceKind } from "../../../api/function-references.ts";
import { parseQualifiedName } from "../../../api/function-target.ts";
import {
  Environments,
  FunctionAliases,
  Functions,
  Packages,
  type Fn,
  type FunctionAlias,
  type Package,
} from "../../../api/kinds.ts";
import { Annotation } from "../../../api/names.ts";
import { isCopy } from "../../../api/packages.ts";
import { hasPackage } from "../../../api/versions/content.ts";
import { hasLoaded, rollbackTarget, specAfterRollback, type Version } from "../../../api/versions/history.ts";
import { publish } from "../../../api/versions/publish.ts";
import { packageRefOfVersion, recordRollback } from "../../../api/versions/store.ts";
import { UserError } from "../../../base/errors.ts";
import { ignoreStatus } from "../../../kube/client.ts";
import { ConfigMaps, Secrets } from "../../../kube/kinds.ts";
import { refOf, type Kind, type Stored } from "../../../kube/objects.ts";
import { requestLoad, requireLoaded } from "../../client/load-check.ts";
import type { Connection } from "../../framework/context.ts";
import { action, text, toggle, type Values } from "../../framework/flags.ts";
import { formatError } from "../../framework/format-error.ts";
import { print, warn } from "../../output/terminal.ts";
import { NAME } from "../../resources/common-flags.ts";
import { createObject, editQuietly, requireTenant } from "../../resources/crud.ts";
import { functionsUsing, isUnpinned, requireBuilt } from "../../resources/packages.ts";
import { clearDevMark } from "../../versions/deploy.ts";
import { noVersionsMessage, readHistory, unpinnedMessage, type History } from "../../versions/history.ts";
import { mustGetAlias, mustGetVersion, sharesOf } from "../../versions/lookup.ts";
import { belongsToSpecs, nextWriterOf, SPEC_OWNER } from "../../versions/managers.ts";
import { asOneChange } from "../../versions/one-change.ts";
import { listTriggers } from "../../versions/triggers.ts";
import { shouldWait, waitForAlias, WAITING } from "../alias.ts";
import { newPackageName, setPackageRef } from "./save.ts";

const FLAGS = {
  ...NAME,
  to: text("the version to return to, by name or number (default: the previous one)"),
  alias: text("move this alias, and leave the function itself as it is"),
  detach: toggle("with --alias: take an alias away from the specs that own it"),
  ...WAITING,
};

type Flags = Partial<Values<typeof FLAGS>> & { name: string };

export const rollback = action({
  names: ["rollback"],
  summary: "return a function to its previous version, without a build or a failed request",
  flags: FLAGS,
  run: async (flags, session) => rollBack(await session.connect(), flags),
});

export async function rollBack(connection: Connection, flags: Flags): Promise<void> {
  // An unset shell variable must not choose another rollback.
  for (const flag of ["to", "alias"] as const)
    if (flags[flag] === "") throw new UserError(`--${flag} is empty.`);
  if (flags.detach && !flags.alias)
    throw new UserError("--detach is for an alias. Give --alias too, or leave it out.");
  const [history] = await Promise.all([readHistory(connection, flags.name), requireTenant(connection)]);
  if (history.versions.length === 0) throw new UserError(noVersionsMessage(history.fn));
  const given = flags.to ? await mustGetVersion(connection, flags.name, flags.to) : undefined;
  if (flags.alias) {
    const alias = await mustGetAlias(connection, flags.name, flags.alias);
    return rollBackAlias(connection, alias, given ?? previousOfAlias(alias, history), flags);
  }
  const target = given ?? rollbackTarget(history.versions, history.live);
  if (!target) throw noEarlierVersion(`Function "${flags.name}"`, history);
  await rollBackFunction(connection, history, target, flags);
}

function noEarlierVersion(what: string, { fn: { metadata } }: History): UserError {
  return new UserError(
    `${what} has no earlier version to return to. "clad fn versions -n ${metadata.namespace} --name ${metadata.name}" lists the versions, and --to chooses one.`,
  );
}

/**
 * Returns the version that an alias has left last. Without such a history, a rollback ends the alias's split, or
 * else takes the version before the alias's own.
 */
export function previousOfAlias(alias: FunctionAlias, history: History): Version {
  const named = (name?: string) => history.versions.find(({ metadata }) => metadata.name === name);
  const [primary, secondary] = sharesOf(alias).map(({ version }) => named(version));
  // A move that has not taken effect, as when its version does not load, is undone first.
  const isMoving = alias.spec.version && alias.spec.version !== primary?.metadata.name;
  const left = (alias.status?.history ?? []).map(({ version }) => named(version));
  const isEarlier = (each: Version) => each.spec.sequence < (primary?.spec.sequence ?? Infinity);
  const target =
    (isMoving ? primary : undefined) ??
    left.findLast((each) => each && each !== primary) ??
    (secondary && primary) ??
    history.versions.find((each) => isEarlier(each) && hasLoaded(each) !== false);
  if (!target) throw noEarlierVersion(`Alias "${refOf(alias).name}"`, history);
  return target;
}

async function rollBackAlias(
  connection: Connection,
  alias: Stored<FunctionAlias>,
  target: Version,
  flags: Flags,
) {
  const [{ name }, version] = [alias.metadata, target.metadata.name];
  const inFile = `Set spec.version to ${version} in the alias's file`;
  if (belongsToSpecs(alias) && !flags.detach)
    throw new UserError(
      `${nextWriterOf(alias)} would undo this rollback. ${inFile} and apply it, or pass --detach to take the alias away from the specs.`,
    );
  await requireRunnable(connection, target);
  const { object, isChanged } = await editQuietly(connection, FunctionAliases, name, ({ spec, metadata }) => {
    Object.assign(spec, {
      version,
      packageDigest: undefined,
      weight: undefined,
      secondaryVersion: undefined,
    });
    if (flags.detach) for (const key of Object.values(SPEC_OWNER)) delete metadata.annotations?.[key];
  });
  const from = alias.spec.version || alias.status?.resolvedVersion;
  print(`FunctionAlias "${name}" ${isChanged ? rolledBack(from, version) : `already names ${version}`}`);
  if (belongsToSpecs(alias))
    warn(
      `The specs no longer own the alias. ${inFile}, and take it back with "clad spec apply --allowconflicts".`,
    );
  else if (nextWriterOf(object)) warn(`${nextWriterOf(object)} will undo this rollback. ${inFile}.`);
  await waitForAlias(connection, object, flags);
}

function rolledBack(from: string | undefined, to: string): string {
  return `rolled back${from && from !== to ? ` from ${from}` : ""} to ${to}`;
}

async function rollBackFunction(connection: Connection, history: History, target: Version, flags: Flags) {
  const { kube } = connection;
  const { name, timeout } = flags;
  const wait = (fn: Stored<Fn>) =>
    shouldWait(flags)
      ? requireLoaded(kube, [fn], { awaitsVersion: true, timeoutMs: timeout })
      : requestLoad(kube, fn);
  if (target.metadata.name === history.live?.metadata.name) {
    print(`Function "${name}" already runs ${target.metadata.name}`);
    return void (await wait(history.fn));
  }
  // The budget's admission policy recognizes a rollback by this annotation.
  const annotations = {
    ...history.fn.metadata.annotations,
    [Annotation.updatingSince]: new Date().toISOString(),
  };
  const trial = {
    metadata: { ...history.fn.metadata, annotations },
    spec: specAfterRollback(history.fn, target),
  };
  const [code, triggerWarning] = await Promise.all([
    requireRunnable(connection, target),
    unaffectedTriggers(connection, name),
    kube.update(Functions, trial, { dryRun: "All" }).catch(ignoreStatus(409)),
  ]);
  await clearDevMark(kube, history.fn);
  const from = history.live ?? (await publishPresentState(connection, history.fn));
  const versions = from && !history.live ? [from, ...history.versions] : history.versions;

  const updated = await asOneChange(kube, undefined, async (change) => {
    await change.begin(refOf(history.fn));
    const pkg = code && (await restoreCode(connection, history, code, target));
    await recordRollback(kube, versions, target);
    if (pkg && shouldWait(flags))
      await requireBuilt(connection, pkg, { signal: change.signal, onLine: () => undefined }).catch(
        () => undefined,
      );
    const { object } = await editQuietly(connection, Functions, name, (fn) => {
      fn.spec = specAfterRollback(fn, target);
      if (pkg) setPackageRef(fn, pkg);
      // The version's own `resourceversion` identifies unpinned code.
      if (pkg && isUnpinned(pkg.spec))
        fn.spec.package.packageref = { ...target.spec.snapshot.package.packageref, ...refOf(pkg) };
      change.end(fn);
    });
    print(`Function "${name}" ${rolledBack(from?.metadata.name, target.metadata.name)}`);
    return object;
  });
  const writer = nextWriterOf(history.fn) ?? (history.pkg && nextWriterOf(history.pkg));
  const commit = target.metadata.annotations?.[Annotation.commit];
  if (writer)
    warn(
      `${writer} will undo this rollback. To keep it, revert the change in your files${commit ? `. ${target.metadata.name} comes from commit ${commit}` : ""}.`,
    );
  if (triggerWarning) warn(triggerWarning);
  await wait(updated);
}

/** Publishes code that is not a version yet, because the rollback overwrites its only copy. */
async function publishPresentState({ kube }: Connection, fn: Stored<Fn>): Promise<Version | undefined> {
  const result = await publish(kube, refOf(fn), { isAutomatic: true }).catch(
    (error: unknown) => void warn(`The present code is not kept as a version. ${formatError(error)}`),
  );
  return result && result.outcome !== "blocked" ? result.version : undefined;
}

/** Throws unless everything that a version names exists. It returns the version's Package, if it has one. */
async function requireRunnable(
  { kube, namespace }: Connection,
  version: Version,
): Promise<Package | undefined> {
  const fn = { spec: version.spec.snapshot };
  const required = (kind: ReferenceKind) => [
    ...new Set(referencesOf(fn, kind).flatMap(({ name, optional }) => (optional ? [] : name))),
  ];
  // A user may have the right to change Functions, but not to read Secrets.
  const missing = async (kind: Kind, names: string[]) => {
    if (names.length === 0) return [];
    const list = await kube.list(kind, { namespace, metadataOnly: true }).catch(ignoreStatus(403));
    const absent = names.filter((name) => list && !list.items.some(({ metadata }) => metadata.name === name));
    return absent.map((name) => `${kind.kind} "${name}"`);
  };
  const [pkg, ...lists] = await Promise.all([
    hasPackage(fn) ? kube.get(Packages, packageRefOfVersion(version)) : undefined,
    missing(Environments, hasPackage(fn) ? [fn.spec.environment.name ?? ""] : []),
    missing(Secrets, required("Secret")),
    missing(ConfigMaps, required("ConfigMap")),
  ]);
  const unchanged = `Nothing was changed, because version ${version.metadata.name}`;
  if (hasPackage(fn) && !pkg)
    throw new UserError(
      `${unchanged} has lost its Package "${packageRefOfVersion(version).name}". Choose another version with --to.`,
    );
  const absent = lists.flat();
  if (absent.length > 0)
    throw new UserError(
      `${unchanged} needs what no longer exists in ${namespace}: ${absent.join(", ")}. Create ${absent.length > 1 ? "them" : "it"} again, or choose another version with --to.`,
    );
  if (version.metadata.annotations?.[Annotation.unpinned]) warn(unpinnedMessage(version));
  return pkg;
}

/** Returns a Package with the code of `copy`: the Function's own, or a new one if other Functions use that. */
async function restoreCode(connection: Connection, { fn, pkg }: History, copy: Package, version: Version) {
  if (pkg && !isCopy(pkg) && isDeepStrictEqual(pkg.spec, copy.spec)) return pkg;
  const restore = (own: Package) => {
    own.spec = copy.spec;
    // A tenant that has used up its budget may still write a Package that has a new value in this annotation.
    const from = { [Annotation.restoredFrom]: `${version.metadata.name} ${new Date().toISOString()}` };
    own.metadata = { ...own.metadata, annotations: { ...own.metadata?.annotations, ...from } };
    setCommit(own, version.metadata.annotations?.[Annotation.commit]);
  };
  const users = pkg ? await functionsUsing(connection, pkg.metadata.name) : [];
  if (pkg && !isCopy(pkg) && users.every(({ metadata }) => metadata.name === fn.metadata.name))
    return (await editQuietly(connection, Packages, pkg.metadata.name, restore)).object;

  if (pkg)
    warn(
      `Other functions use Package "${pkg.metadata.name}", so "${fn.metadata.name}" gets a Package of its own.`,
    );
  const own = { metadata: { namespace: connection.namespace, name: newPackageName(fn) }, spec: copy.spec };
  restore(own);
  return createObject(connection, Packages, own);
}

/** Returns a warning about the triggers that call the function through an alias or a pin, if it has any. */
async function unaffectedTriggers(connection: Connection, name: string): Promise<string | undefined> {
  const triggers = (await listTriggers(connection).catch(ignoreStatus(403))) ?? [];
  const lines = triggers.flatMap(({ kind, object, targets }) =>
    targets.map(parseQualifiedName).flatMap(({ fn, alias, version }) => {
      const trigger = `${kind.kind} "${object.metadata.name}" is not affected, because it`;
      if (fn !== name) return [];
      if (version) return `${trigger} is pinned to ${version}.`;
      const command = `clad fn rollback -n ${connection.namespace} --name ${name} --alias ${alias}`;
      return alias ? `${trigger} uses alias "${alias}". To move that too, run "${command}".` : [];
    }),
  );
  return lines.join("\n") || undefined;
}
