/** The `clad archive` commands, which work on files in the storage service. */

import { posix } from "node:path";
import { Packages } from "../../api/kinds.ts";
import { ARCHIVE_PATH, archiveTarget, archiveUrl } from "../../api/protocol.ts";
import { UserError } from "../../base/errors.ts";
import { textOf } from "../../base/http-client.ts";
import { MIB } from "../../base/streams.ts";
import { requireArchiveSize } from "../archive/size-limit.ts";
import { action, required, text, toggle, type Group } from "../framework/flags.ts";
import { findControlPlane } from "../client/discovery.ts";
import { listObjects, requireTenant } from "../resources/crud.ts";
import { OUTPUT, printData, table } from "../output/printers.ts";
import type { Connection } from "../framework/context.ts";
import { warnOnce, print } from "../output/terminal.ts";
import { callStorage, download, storedId, uploadFile } from "../client/storage.ts";

const ID = { id: required(text("the ID of the archive")) };

function requestText(connection: Connection, method: string, target: string): Promise<string> {
  return callStorage(connection, { method, target }, (response) => textOf(response, 64 * MIB));
}

/** Returns a function that lists the names of the Packages that use an archive. */
async function usersOf(connection: Connection): Promise<(id: string) => string[]> {
  const packages = await listObjects(connection, Packages);
  return (id) =>
    packages
      .filter(({ spec }) => [spec.source, spec.deployment].some((each) => storedId(each?.url) === id))
      .map(({ metadata }) => metadata.name);
}

const list = action({
  names: ["list"],
  summary: "list the tenant's archives, and the Packages that use them",
  flags: OUTPUT,
  async run(flags, session) {
    const connection = await session.connect();
    const using = await usersOf(connection);
    const ids = JSON.parse(await requestText(connection, "GET", ARCHIVE_PATH)) as string[];
    const archives = ids.sort().map((id) => ({ id, packages: using(id) }));
    if (await printData(archives, flags.output)) return;
    if (archives.length === 0) return warnOnce("No archives found.");
    print(
      table([["ID", "PACKAGES"], ...archives.map(({ id, packages }) => [id, packages.join(",") || "-"])]),
    );
  },
});

const upload = action({
  names: ["upload"],
  summary: "upload a file to storage; it is pruned later unless a Package refers to it",
  flags: { name: required(text("the file")) },
  async run({ name }, session) {
    requireArchiveSize(name);
    const connection = await session.connect();
    await requireTenant(connection);
    const { url } = await uploadFile(connection, name);
    print(`File successfully uploaded with ID: ${storedId(url) ?? ""}`);
  },
});

async function urlOf({ kube, namespace }: Connection, id: string): Promise<string> {
  return archiveUrl(await findControlPlane(kube, namespace), id);
}

const getUrl = action({
  names: ["get-url"],
  summary: "print the URL of an archive, for use in a Package",
  flags: ID,
  async run({ id }, session) {
    const connection = await session.connect();
    await requestText(connection, "HEAD", archiveTarget(id));
    print(await urlOf(connection, id));
  },
});

const save = action({
  names: ["download"],
  summary: "save an archive to a file",
  flags: { ...ID, output: text("the file to write (default: the last part of the ID)", "o") },
  async run({ id, output = posix.basename(id) }, session) {
    const connection = await session.connect();
    await download(connection, { url: await urlOf(connection, id) }, output);
    print(`Archive saved as ${output}`);
  },
});

const remove = action({
  names: ["delete"],
  summary: "delete an archive permanently",
  flags: { ...ID, force: toggle("delete it even if a Package uses it", "f") },
  async run({ id, force }, session) {
    const connection = await session.connect();
    const [user] = force ? [] : (await usersOf(connection))(id);
    if (user)
      throw new UserError(`Package "${user}" uses this archive. Delete the Package first, or pass --force.`);
    await requestText(connection, "DELETE", archiveTarget(id));
    print(`Archive "${id}" deleted`);
  },
});

export const archiveCommands: Group = {
  names: ["archive", "ar"],
  summary: "manage stored archives, which hold code that is too large to embed in a Package",
  actions: [upload, list, getUrl, save, remove],
};
