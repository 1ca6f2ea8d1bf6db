import { Packages } from "../../api/kinds.ts";
import { ARCHIVE_PATH, archiveTarget } from "../../api/protocol.ts";
import { signed } from "../../auth/sign.ts";
import { UserError } from "../../base/errors.ts";
import { isSuccess, textOf } from "../../base/http-client.ts";
import { MIB } from "../../base/streams.ts";
import { MINUTE, withDeadline } from "../../base/time.ts";
import { action, required, text, toggle, type Group } from "../support/flags.ts";
import { storageRefusal, storageOf } from "../support/install.ts";
import { listObjects } from "../support/objects.ts";
import { note, OUTPUT, print, printData, table } from "../support/output.ts";
import type { Connection } from "../support/session.ts";

async function callStorage(connection: Connection, method: string, target: string): Promise<string> {
  const { storage, signer, controlPlane } = await storageOf(connection);
  return withDeadline(MINUTE, undefined, async (signal) => {
    const answer = await storage(signed(signer, { method, target, signal }));
    const body = await textOf(answer, 64 * MIB);
    if (isSuccess(answer)) return body;
    throw storageRefusal(answer.status, body, controlPlane);
  });
}

/** Gives the names of the Packages that refer to an archive. */
async function usersOf(connection: Connection): Promise<(id: string) => string[]> {
  const packages = await listObjects(connection, Packages);
  return (id) =>
    packages
      .filter(({ spec }) =>
        [spec.source, spec.deployment].some(
          (each) => URL.parse(each?.url ?? "")?.searchParams.get("id") === id,
        ),
      )
      .map(({ metadata }) => metadata.name);
}

const list = action({
  names: ["list"],
  summary: "list the tenant's archives, and the Packages that use them",
  flags: OUTPUT,
  async run(flags, session) {
    const connection = await session.connect();
    const using = await usersOf(connection);
    const ids = JSON.parse(await callStorage(connection, "GET", ARCHIVE_PATH)) as string[];
    const archives = ids.sort().map((id) => ({ id, packages: using(id) }));
    if (await printData(archives, flags.output)) return;
    if (archives.length === 0) return note("No archives found.");
    print(
      table([["ID", "PACKAGES"], ...archives.map(({ id, packages }) => [id, packages.join(",") || "-"])]),
    );
  },
});

const remove = action({
  names: ["delete"],
  summary: "delete an archive, for good",
  flags: { id: required(text("its id")), force: toggle("even if a Package uses it", "f") },
  async run({ id, force }, session) {
    const connection = await session.connect();
    const [user] = force ? [] : (await usersOf(connection))(id);
    if (user) throw new UserError(`Package "${user}" uses this archive. Delete that first, or pass --force.`);
    await callStorage(connection, "DELETE", archiveTarget(id));
    print(`Archive "${id}" deleted`);
  },
});

export const archiveCommands: Group = {
  names: ["archive", "ar"],
  summary: "code that is too large for its Package",
  actions: [list, remove],
};
