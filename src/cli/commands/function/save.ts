/** Creates and updates a function with its Package, in the cluster or in the spec directory. */

import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { setCommit } from "../../../api/code-origin.ts";
import { executorTypeOf, packageNameOf } from "../../../api/defaults.ts";
import {
  Functions,
  HttpTriggers,
  Packages,
  type Fn,
  type HttpTrigger,
  type Package,
} from "../../../api/kinds.ts";
import { isBuilding } from "../../../api/packages.ts";
import { publish } from "../../../api/versions/publish.ts";
import { UserError } from "../../../base/errors.ts";
import { ignoreStatus, type KubeClient } from "../../../kube/client.ts";
import { isDeleting, namespaceOf, refOf, type Stored } from "../../../kube/objects.ts";
import type { SpecWriter } from "../../spec/writer.ts";
import { codeFrom, hasCodeFlags, packerFor, type Code, type Packer } from "../../archive/code.ts";
import type { Values } from "../../framework/flags.ts";
import {
  alreadyExists,
  createObject,
  editObject,
  listObjects,
  namesOf,
  requireTenant,
} from "../../resources/crud.ts";
import { loadRequest, requestLoad } from "../../client/load-check.ts";
import {
  functionsUsing,
  isUnpinned,
  replaceCode,
  requireBuilt,
  requireOwnedByUser,
} from "../../resources/packages.ts";
import { requireReady } from "../../resources/wait.ts";
import { print } from "../../output/terminal.ts";
import { checkedName, type Connection } from "../../framework/context.ts";
import { applySettings, type Settings } from "./flags.ts";
import { newRoute, requireAdmitted, type PATH } from "../route.ts";
import { commitOfCode } from "../../versions/commit.ts";
import { clearDevMark, finishDeploy, type DeployOptions } from "../../versions/deploy.ts";
import { asOneChange } from "../../versions/one-change.ts";
import { requireVariablesFit } from "./variable-flags.ts";
import { hasAuthFlags, requireAuthKept, type AuthFlags } from "../route-auth.ts";

export type Creation = Settings & Partial<Values<typeof PATH>> & AuthFlags;

function newFunction(namespace: string, flags: Settings): Fn {
  const fn: Fn = {
    metadata: { name: checkedName(flags.name, "name"), namespace },
    spec: {
      environment: { namespace },
      package: {},
      InvokeStrategy: {
        StrategyType: "execution",
        ExecutionStrategy: { ExecutorType: "poolmgr", SpecializationTimeout: 120 },
      },
      functionTimeout: 60,
      idletimeout: 120,
      concurrency: 500,
      versioning: { mode: "auto" },
    },
  };
  applySettings(fn, flags);
  return fn;
}

export function newPackageName(fn: Fn): string {
  return `${refOf(fn).name.slice(0, 26)}-${randomUUID()}`;
}

async function newPackage(fn: Fn, flags: Settings, pack: Packer): Promise<Package> {
  const { environment } = fn.spec;
  if (!environment.name) throw new UserError('Give --env. "clad env list" shows the environments.');
  const code = await codeFrom(flags, pack, environment.name);
  if (!code) throw new UserError("Give the code with --code, --deployarchive or --src, or use --pkgname.");
  return {
    metadata: { name: newPackageName(fn), namespace: namespaceOf(fn) },
    spec: { environment, ...code, buildcmd: flags.buildcmd },
  };
}

async function createPackage(connection: Connection, fn: Fn, flags: Settings, { isDev }: DeployOptions) {
  const [pkg, commit] = await Promise.all([
    newPackage(fn, flags, packerFor(connection)),
    isDev ? undefined : commitOfCode(flags),
  ]);
  setCommit(pkg, commit);
  return createObject(connection, Packages, pkg);
}

export function setPackageRef(fn: Fn, pkg: Package): void {
  fn.spec.environment.name ||= pkg.spec.environment.name;
  fn.spec.package.packageref = { ...refOf(pkg), resourceversion: pkg.metadata?.resourceVersion };
}

/**
 * Returns whether the Function's package reference must be rewritten. The content behind an image tag, or
 * behind a URL without a checksum, can change while the Package stays the same.
 */
function needsNewPackageRef(fn: Fn, pkg: Package): boolean {
  const { literal, checksum, oci } = pkg.spec.deployment ?? {};
  return packageNameOf(fn) !== refOf(pkg).name || !(literal || checksum?.sum || oci?.digest);
}

async function existingPackage({ kube, namespace }: Connection, name: string): Promise<Stored<Package>> {
  const pkg = await kube.get(Packages, { namespace, name });
  if (pkg) return requireOwnedByUser(pkg);
  throw new UserError(
    `Package "${name}" does not exist in ${namespace}. See "clad pkg list -n ${namespace}", or pass --code.`,
  );
}

/** Returns the Function and the route that the flags describe, and throws if the flags contradict each other. */
export function newObjects(namespace: string, flags: Creation) {
  const fn = newFunction(namespace, flags);
  const { url, prefix, method, pkgname, auth, audience, issuer, "allow-tenant": tenants } = flags;
  const settings = { url, prefix, method, auth, audience, issuer, "allow-tenant": tenants };
  const route = (url ?? prefix) ? newRoute(namespace, { ...settings, function: [flags.name] }) : undefined;
  if (!route && hasAuthFlags(flags))
    throw new UserError("--auth protects a route, so it needs --url or --prefix.");
  if (pkgname && hasCodeFlags(flags)) throw new UserError("Give --pkgname or code, not both.");
  return { fn, route };
}

export async function createInSpecs(writer: SpecWriter, flags: Creation): Promise<void> {
  const { fn, route } = newObjects(writer.namespace, flags);
  const { pkgname } = flags;
  const pkg = pkgname ? writer.get(Packages, pkgname) : await newPackage(fn, flags, writer.pack);
  setPackageRef(fn, pkg);
  if (!pkgname) writer.add(Packages, pkg);
  writer.add(Functions, fn);
  return (route ? writer.add(HttpTriggers, route) : writer).save();
}

/** Validates a new route. It returns an existing route with the same spec, such as `fn delete` leaves behind. */
async function checkRoute(connection: Connection, route: HttpTrigger) {
  const [saved, routes] = await Promise.all([
    connection.kube.create(HttpTriggers, route, { dryRun: "All" }),
    listObjects(connection, HttpTriggers).catch(ignoreStatus(403)),
  ]);
  requireAuthKept(route, saved);
  return routes?.find((each) => !isDeleting(each) && isDeepStrictEqual(each.spec, saved.spec));
}

/** Creates a function, and waits until it works. */
export async function createFunction(
  connection: Connection,
  flags: Creation,
  options: DeployOptions = {},
): Promise<void> {
  const { kube, namespace } = connection;
  const { fn, route } = newObjects(namespace, flags);
  const { pkgname } = flags;

  // Validate everything first, so that a rejected command creates nothing.
  await requireTenant(connection);
  if (await kube.get(Functions, refOf(fn))) throw alreadyExists(Functions, fn);
  const [, kept] = await Promise.all([
    kube.create(Functions, fn, { dryRun: "All" }),
    route && checkRoute(connection, route),
  ]);
  const existing = pkgname ? await existingPackage(connection, pkgname) : undefined;
  if (existing) setPackageRef(fn, existing);
  await requireVariablesFit(kube, fn);

  const pkg = existing ?? (await createPackage(connection, fn, flags, options));
  setPackageRef(fn, pkg);
  // The code loads while the command waits for the route.
  fn.metadata = { ...fn.metadata, annotations: { ...fn.metadata?.annotations, ...loadRequest() } };
  const created = await createObject(connection, Functions, fn);
  const trigger = route && !kept && (await createObject(connection, HttpTriggers, route));
  if (kept) print(`${HttpTriggers.kind} "${kept.metadata.name}" already exists, and is used again`);
  if (flags.nowait) return;
  if (trigger) await requireAdmitted(connection, trigger);
  await requireBuilt(connection, pkg, options);
  await finishDeploy(kube, [created], [], { ...options, isRequested: true });
  if (kept) await requireReady(connection, HttpTriggers, kept, options.signal);
}

type Update = Settings & { force?: boolean };

const changesPackage = (flags: Update) => hasCodeFlags(flags) || Boolean(flags.buildcmd);

function applyUpdate(fn: Fn, flags: Update): void {
  applySettings(fn, flags);
  const hasCode = hasCodeFlags(flags) || Boolean(flags.pkgname);
  if (executorTypeOf(fn) === "container" && hasCode)
    throw new UserError(
      `Function "${flags.name}" runs an image. Use "clad fn update-container", or also pass --executortype to switch it to code.`,
    );
  if (flags.executortype && !hasCode && !packageNameOf(fn))
    throw new UserError(`Function "${flags.name}" has no package. Give it --env and --code, or --pkgname.`);
}

function requireUnshared(users: Fn[], pkg: string, flags: Update): void {
  const others = users.filter((each) => refOf(each).name !== flags.name);
  if (others.length === 0 || flags.force) return;
  throw new UserError(
    `Package "${pkg}" is also used by ${namesOf(others)}. Pass --force to change it for all of them.`,
  );
}

/**
 * Creates or changes the Package as the flags ask, and returns it. It returns `undefined` if no flag concerns
 * the Package. `beforeChange` runs before a Package that may be in use is written.
 */
async function packageForUpdate(
  connection: Connection,
  fn: Fn,
  flags: Update,
  options: DeployOptions,
  beforeChange: (code: Code | undefined) => Promise<unknown>,
) {
  const { kube, namespace } = connection;
  const name = flags.pkgname ?? packageNameOf(fn);
  if (!changesPackage(flags))
    return flags.pkgname ? { object: await existingPackage(connection, name), isChanged: false } : undefined;
  const [stored, users] = name
    ? await Promise.all([kube.get(Packages, { namespace, name }), functionsUsing(connection, name)])
    : [];
  if (stored) requireOwnedByUser(stored);
  if (!stored) return { object: await createPackage(connection, fn, flags, options), isChanged: true };

  requireUnshared(users ?? [], name, flags);
  const [code, commit] = await Promise.all([
    codeFrom(flags, packerFor(connection), fn.spec.environment.name),
    options.isDev ? undefined : commitOfCode(flags),
  ]);
  await beforeChange(code);
  const change = { buildcmd: flags.buildcmd, environment: fn.spec.environment };
  return editObject(connection, Packages, name, (pkg) => replaceCode(pkg, code, change, commit));
}

export async function updateInSpecs(writer: SpecWriter, flags: Update): Promise<void> {
  const fn = writer.get(Functions, flags.name);
  applyUpdate(fn, flags);
  if (flags.pkgname) setPackageRef(fn, writer.get(Packages, flags.pkgname));
  if (changesPackage(flags)) {
    const pkg = writer.get(Packages, packageNameOf(fn));
    const { name } = refOf(pkg);
    const users = writer.all(Functions).filter((each) => packageNameOf(each) === name);
    requireUnshared(users, name, flags);
    const code = await codeFrom(flags, writer.pack, fn.spec.environment.name);
    replaceCode(pkg, code, { buildcmd: flags.buildcmd, environment: fn.spec.environment });
    // In a spec file, no earlier build has to keep serving until the new source is built.
    if (code && !code.deployment) delete pkg.spec.deployment;
  }
  await writer.save();
}

/** Runs the steps that come before the writes which turn `current` into `wanted`. */
export async function prepareUpdate(
  kube: KubeClient,
  current: Stored<Fn>,
  wanted: Stored<Fn>,
  options: DeployOptions = {},
): Promise<void> {
  // The Package is written first, so a changed Function must be validated before that.
  if (!isDeepStrictEqual(wanted, current)) {
    await requireVariablesFit(kube, wanted);
    await kube.update(Functions, wanted, { dryRun: "All" }).catch(ignoreStatus(409));
  }
  if (!options.isDev) await clearDevMark(kube, current);
  // The update may overwrite the only copy of the present code, so that becomes the first version.
  if (!current.spec.versioning && wanted.spec.versioning?.mode === "auto")
    await publish(kube, refOf(current), { isAutomatic: true });
}

/** Changes the function `current`, and waits until it works. */
export async function updateFunction(
  connection: Connection,
  current: Stored<Fn>,
  flags: Update,
  options: DeployOptions = {},
): Promise<void> {
  const { kube } = connection;
  const wanted = structuredClone(current);
  applyUpdate(wanted, flags);
  await prepareUpdate(kube, current, wanted, options);

  const { object: updated } = await asOneChange(kube, options.signal, async (change) => {
    const begin = async (code: Code | undefined) => {
      if (!isDeepStrictEqual(wanted.spec, current.spec) || (code && isUnpinned(code)))
        await change.begin(refOf(current));
    };
    const pkg = await packageForUpdate(connection, wanted, flags, options, begin);
    // Wait for the Package first, so that the Function's next status describes the new code.
    if (pkg && !flags.nowait)
      await requireBuilt(connection, pkg.object, change).catch((error: unknown) => {
        // The build goes on after Ctrl-C, and its code must get the new settings.
        if (!change.signal.aborted) throw error;
      });
    return editObject(connection, Functions, flags.name, (fn) => {
      applySettings(fn, flags);
      if (pkg && (pkg.isChanged || isBuilding(pkg.object) || needsNewPackageRef(fn, pkg.object)))
        setPackageRef(fn, pkg.object);
      change.end(fn);
    });
  });
  await (flags.nowait ? requestLoad(kube, updated) : finishDeploy(kube, [updated], [current], options));
}
