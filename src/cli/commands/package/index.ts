/** The `clad package` commands, which manage code and its builds. */

import { randomUUID } from "node:crypto";
import { stripVTControlCharacters } from "node:util";
import { setCommit } from "../../../api/code-origin.ts";
import { hasContent, packageNameOf } from "../../../api/defaults.ts";
import { Functions, Packages, type Archive, type Package } from "../../../api/kinds.ts";
import { isCopy } from "../../../api/packages.ts";
import { UserError } from "../../../base/errors.ts";
import { formatBytes } from "../../../base/streams.ts";
import { keyOf, namespaceOf, refOf, type Stored } from "../../../kube/objects.ts";
import { waitAction } from "../../resources/generic-commands.ts";
import { CODE, codeFrom, packerFor, type Packer } from "../../archive/code.ts";
import { action, oneOf, required, text, toggle, type Group, type Values } from "../../framework/flags.ts";
import { requestLoad } from "../../client/load-check.ts";
import { DELETION, NAME, NO_WAIT, OPTIONAL_NAME } from "../../resources/common-flags.ts";
import {
  alreadyExists,
  createObject,
  deleteObject,
  specWriterFor,
  editObject,
  listObjects,
  mustGet,
  namesOf,
  requireTenant,
  requireUnused,
  SPEC,
} from "../../resources/crud.ts";
import {
  asManifest,
  conditionTable,
  fieldTable,
  LISTING,
  OUTPUT,
  printData,
  printObjects,
  type Listing,
} from "../../output/printers.ts";
import {
  bumpPackageRef,
  functionsUsing,
  isUnpinned,
  replaceChecksums,
  replaceCode,
  requireBuilt,
  requireOwnedByUser,
} from "../../resources/packages.ts";
import { checkedName, type Connection } from "../../framework/context.ts";
import { print } from "../../output/terminal.ts";
import { download, shownUrl } from "../../client/storage.ts";
import { requireReady } from "../../resources/wait.ts";
import { commitOfCode } from "../../versions/commit.ts";
import { clearDevMark, finishDeploy } from "../../versions/deploy.ts";
import { asOneChange } from "../../versions/one-change.ts";

export const PACKAGES: Listing<Package> = {
  kind: Packages,
  columns: {
    ENV: ({ spec }) => spec.environment.name,
    BUILD: ({ status }) => status?.buildstatus,
    UPDATED: ({ status }) => status?.lastUpdateTimestamp ?? undefined,
  },
  wide: {
    SOURCE: ({ spec }) => locationOf(spec.source),
    DEPLOYMENT: ({ spec }) => locationOf(spec.deployment),
  },
};

function locationOf(archive: Archive | undefined): string | undefined {
  if (archive?.oci) return archive.oci.image;
  return archive?.literal
    ? `inline, ${formatBytes(Buffer.byteLength(archive.literal, "base64"))}`
    : archive?.url && shownUrl(archive.url);
}

async function requireWorking(connection: Connection, pkg: Stored<Package>): Promise<void> {
  await requireBuilt(connection, pkg);
  await requireReady(connection, Packages, pkg);
}

const create = action({
  names: ["create"],
  summary: "create a package, and wait for its build",
  flags: {
    ...OPTIONAL_NAME,
    env: required(text("the environment that builds and runs the code")),
    ...CODE,
    ...SPEC,
    ...NO_WAIT,
  },
  async run(flags, session) {
    if (flags.spec && !flags.name)
      throw new UserError("Give --name, so that functions in the specs can refer to the package.");
    const name = checkedName(flags.name ?? `${flags.env.slice(0, 26)}-${randomUUID()}`, "name");
    const newPackage = async (namespace: string, pack: Packer): Promise<Package> => {
      const code = await codeFrom(flags, pack);
      if (!code) throw new UserError("Give the code with --code, --deployarchive, --src or --oci.");
      const environment = { namespace, name: checkedName(flags.env, "environment name") };
      return { metadata: { namespace, name }, spec: { environment, ...code, buildcmd: flags.buildcmd } };
    };
    const writer = await specWriterFor(flags, session);
    if (writer) return writer.add(Packages, await newPackage(writer.namespace, writer.pack)).save();

    const connection = await session.connect();
    const { kube, namespace } = connection;
    await requireTenant(connection);
    const existing = await kube.get(Packages, { namespace, name });
    if (existing) throw alreadyExists(Packages, existing);
    const [pkg, commit] = await Promise.all([
      newPackage(namespace, packerFor(connection)),
      commitOfCode(flags),
    ]);
    setCommit(pkg, commit);
    const created = await createObject(connection, Packages, pkg);
    if (!flags.nowait) await requireWorking(connection, created);
  },
});

const update = action({
  names: ["update"],
  summary: "change a package; the functions that use it get the new code",
  flags: {
    ...NAME,
    env: text("the environment that builds and runs the code"),
    ...CODE,
    force: toggle("change it even if several functions use it", "f"),
    ...NO_WAIT,
  },
  async run(flags, session) {
    const connection = await session.connect();
    const { kube } = connection;
    const { spec } = requireOwnedByUser(await mustGet(connection, Packages, flags.name));
    const users = await functionsUsing(connection, flags.name);
    if (users.length > 1 && !flags.force)
      throw new UserError(
        `Package "${flags.name}" is used by ${namesOf(users)}. Pass --force to change it for all of them.`,
      );

    const [code, commit] = await Promise.all([
      codeFrom(flags, packerFor(connection), flags.env ?? spec.environment.name),
      commitOfCode(flags),
    ]);
    for (const fn of users) await clearDevMark(kube, fn);
    const environment = flags.env ? { namespace: connection.namespace, name: flags.env } : undefined;
    const updatedUsers = await asOneChange(kube, undefined, async (change) => {
      if (code && isUnpinned(code)) for (const fn of users) await change.begin(refOf(fn));
      const { object: pkg, isChanged } = await editObject(connection, Packages, flags.name, (pkg) => {
        replaceCode(pkg, code, { buildcmd: flags.buildcmd, environment }, commit);
        if (!code) replaceChecksums(pkg, flags);
      });
      if (!flags.nowait) await requireWorking(connection, pkg);
      return isChanged ? Promise.all(users.map((fn) => bumpPackageRef(connection, fn, pkg))) : users;
    });
    await (flags.nowait
      ? Promise.all(updatedUsers.map((fn) => requestLoad(kube, fn)))
      : finishDeploy(kube, updatedUsers, users));
  },
});

const rebuild = action({
  names: ["rebuild"],
  summary: "retry a failed build",
  flags: {
    ...NAME,
    force: toggle("also repeat a build that succeeded, and install its dependencies again", "f"),
    ...NO_WAIT,
  },
  async run({ name, force, nowait }, session) {
    const connection = await session.connect();
    const pkg = requireOwnedByUser(await mustGet(connection, Packages, name));
    if (!hasContent(pkg.spec.source))
      throw new UserError(`Package "${name}" has no source. Give it one with "clad pkg update --src".`);
    const buildstatus = pkg.status?.buildstatus || "pending";
    if (buildstatus !== "failed" && !(force && buildstatus === "succeeded"))
      throw new UserError(
        `The build status of Package "${name}" is ${buildstatus}. Only a failed build can be retried, or with --force a build that succeeded.`,
      );
    // Remove the old condition, so that it is not mistaken for the result of the new build.
    const conditions = pkg.status?.conditions?.filter(({ type }) => type !== "BuildSucceeded");
    const status = { buildstatus: "pending", conditions };
    await connection.kube.patch(Packages, refOf(pkg), { status }, { subresource: "status" });
    print(`Package "${name}" will be built again`);
    if (!nowait) await requireWorking(connection, pkg);
  },
});

function saveAction(name: string, part: "source" | "deployment") {
  return action({
    names: [name],
    summary: `download a package's ${part} archive`,
    flags: { ...NAME, output: text("the file to write (default: standard output)", "o") },
    async run(flags, session) {
      const connection = await session.connect();
      const archive = (await mustGet(connection, Packages, flags.name)).spec[part];
      if (!hasContent(archive))
        throw new UserError(
          `Package "${flags.name}" has no ${part} archive. See "clad pkg info --name ${flags.name}".`,
        );
      await download(connection, archive, flags.output);
    },
  });
}

const info = action({
  names: ["info"],
  summary: "show a package's status and build log",
  flags: {
    ...NAME,
    follow: toggle("print the log until the build ends, and fail if the build fails", "f"),
    ...OUTPUT,
  },
  async run({ name, follow, output }, session) {
    if (follow && output) throw new UserError("Give --follow or --output, not both.");
    const connection = await session.connect();
    const pkg = await mustGet(connection, Packages, name);
    if (await printData(asManifest(Packages, pkg), output)) return;
    const { spec, status } = pkg;
    print(
      fieldTable({
        Name: name,
        Environment: spec.environment.name,
        Status: status?.buildstatus,
        Source: locationOf(spec.source),
        Deployment: locationOf(spec.deployment),
        "Build command": spec.buildcmd,
      }),
    );
    if (!follow) print(`\n${conditionTable(pkg)}`);
    if (!hasContent(spec.source)) return;
    print("\nBuild log:");
    if (follow) return requireBuilt(connection, pkg, { onLine: print });
    const log = stripVTControlCharacters(status?.buildlog ?? "");
    print(log.replace(/\r\n?/g, "\n").trimEnd());
  },
});

/** Returns the Packages that no Function uses. */
async function listOrphans(connection: Connection, flags: Partial<Values<typeof LISTING>> = {}) {
  // Functions are listed second, so that a Function that is created in between is seen.
  const packages = await listObjects(connection, Packages, flags);
  const functions = await listObjects(connection, Functions, flags);
  const used = new Set(functions.map((fn) => keyOf({ namespace: namespaceOf(fn), name: packageNameOf(fn) })));
  return packages.filter((pkg) => !used.has(keyOf(refOf(pkg))) && !isCopy(pkg));
}

const list = action({
  names: ["list"],
  summary: "list packages",
  flags: {
    orphan: toggle("list only packages that no function uses"),
    status: oneOf(
      ["pending", "running", "succeeded", "failed", "none"],
      "list only packages with this build status: pending, running, succeeded, failed or none",
    ),
    ...LISTING,
  },
  async run(flags, session) {
    const connection = await session.connect();
    const packages = await (flags.orphan
      ? listOrphans(connection, flags)
      : listObjects(connection, Packages, flags));
    const isShown = (pkg: Stored<Package>) =>
      !isCopy(pkg) && (!flags.status || pkg.status?.buildstatus === flags.status);
    await printObjects(PACKAGES, packages.filter(isShown), flags);
  },
});

const remove = action({
  names: ["delete"],
  summary: "delete a package, or all packages that no function uses",
  flags: {
    ...DELETION,
    name: text("the name of the package to delete"),
    orphan: toggle("delete every package that no function uses"),
    force: toggle("delete it even if functions use it", "f"),
  },
  async run({ name, orphan, force, ignorenotfound }, session) {
    if (!name === !orphan) throw new UserError("Give either --name or --orphan.");
    const connection = await session.connect();
    if (!name) {
      for (const { metadata } of await listOrphans(connection))
        await deleteObject(connection, Packages, { name: metadata.name, ignorenotfound: true });
      return;
    }
    if (!force) {
      const pkg = await connection.kube.get(Packages, { namespace: connection.namespace, name });
      if (pkg) requireOwnedByUser(pkg);
      requireUnused(Packages, name, await functionsUsing(connection, name));
    }
    await deleteObject(connection, Packages, { name, ignorenotfound });
  },
});

export const packageCommands: Group = {
  names: ["package", "pkg"],
  summary: "manage code and its builds",
  namespaceAliases: ["pkgNamespace", "pkgns", "envNamespace", "envns"],
  actions: [
    create,
    update,
    rebuild,
    remove,
    list,
    info,
    saveAction("getsrc", "source"),
    saveAction("getdeploy", "deployment"),
    waitAction(Packages),
  ],
};
