/**
 * The `clad store` commands, with which an administrator inspects, exports and imports the state store. An export has
 * one JSON object on each line: a header, pages of rows, and an end mark.
 */

import { createReadStream, createWriteStream } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { createInterface } from "node:readline";
import { pipeline } from "node:stream/promises";
import { parseStoreName, STORE_NAME } from "../../api/store-protocol.ts";
import type { RequestOf } from "../../api/store-requests.ts";
import { TABLES } from "../../api/store-tables.ts";
import { counted, isRecord, parseJson } from "../../base/data.ts";
import { messageOf, UserError } from "../../base/errors.ts";
import { formatBytes } from "../../base/streams.ts";
import { connectToStore, type StoreAccess } from "../client/store.ts";
import { action, required, text, type Group } from "../framework/flags.ts";
import { OUTPUT, printData, table } from "../output/printers.ts";
import { print, warn } from "../output/terminal.ts";

const FORMAT = "cladding-store/1";

type Page = RequestOf<"importRows"> & { store: string };

const isSelected = (store: string, namespace?: string) =>
  !namespace || parseStoreName(store).namespace === namespace;

const list = action({
  names: ["list"],
  summary: "list the stores, including those of tenants that have left",
  flags: OUTPUT,
  async run({ output }, session) {
    const stores = await (await connectToStore(await session.connect()))("listStores", {}, {});
    const shown = stores.filter(({ name }) => isSelected(name, session.givenNamespace));
    if (await printData(shown, output)) return;
    const rows = shown.map(({ name, isCurrent, queued, deadLetters, bytes }) => [
      name,
      ...[isCurrent, queued, deadLetters].map(String),
      formatBytes(bytes),
    ]);
    print(table([["STORE", "CURRENT", "QUEUED", "DEAD LETTERS", "SIZE"], ...rows]));
  },
});

const exportStores = action({
  names: ["export"],
  summary: "write the calls, logs and usage of all tenants to a file, or with -n, of one",
  flags: { file: required(text("the file to write; it holds requests and logs, so keep it secret", "f")) },
  async run({ file }, session) {
    const access = await connectToStore(await session.connect());
    const stores = (await access("listStores", {}, {}))
      .map(({ name }) => name)
      .filter((name) => isSelected(name, session.givenNamespace));
    if (stores.length === 0 && session.givenNamespace)
      throw new UserError(`${session.givenNamespace} has no store. See "clad store list".`);
    let rows = 0;
    async function* lines() {
      yield `${JSON.stringify({ format: FORMAT })}\n`;
      for await (const page of pagesOf(access, stores)) {
        rows += page.rows.length;
        yield `${JSON.stringify(page)}\n`;
      }
      yield `${JSON.stringify({ end: true })}\n`;
    }
    // An export that fails must not replace an earlier one.
    const partial = `${file}.partial`;
    try {
      await pipeline(lines(), createWriteStream(partial, { mode: 0o600, flush: true }));
      await rename(partial, file);
    } finally {
      await rm(partial, { force: true });
    }
    print(`Exported ${counted(rows, "row")} of ${counted(stores.length, "store")} to ${file}`);
  },
});

/** The queue is read before the results, so a call that finishes meanwhile is in the export at least once. */
async function* pagesOf(access: StoreAccess, stores: string[]): AsyncGenerator<Page> {
  for (const store of stores)
    for (const table of TABLES)
      for (let after: RequestOf<"exportRows">["after"]; ;) {
        const { rows, next } = await access("exportRows", { table, after }, { store });
        if (!next) break;
        yield { store, table, rows };
        after = next;
      }
}

const importStores = action({
  names: ["import"],
  summary: "add the contents of an export to the store, or with -n, those of one tenant; it can be repeated",
  flags: { file: required(text('the file that "clad store export" has written', "f")) },
  async run({ file }, session) {
    // The whole file is checked first, so that one that is cut off imports nothing.
    const stores = new Set<string>();
    for await (const { store } of pagesIn(file))
      if (isSelected(store, session.givenNamespace)) stores.add(store);
    if (stores.size === 0 && session.givenNamespace)
      throw new UserError(`${file} has nothing of ${session.givenNamespace}.`);
    const access = await connectToStore(await session.connect());
    let count = 0;
    for await (const { store, line, ...page } of pagesIn(file)) {
      if (!stores.has(store)) continue;
      const imported = await access("importRows", page, { store }).catch((error: unknown) => {
        throw new UserError(
          `Cannot import line ${line} of ${file}: ${messageOf(error)} The lines before it have been imported.`,
        );
      });
      count += imported.count;
    }
    print(`Imported ${counted(count, "row")} into ${counted(stores.size, "store")}`);
    for (const { name, isCurrent } of await access("listStores", {}, {}))
      if (stores.has(name) && !isCurrent)
        warn(`Store ${name} is not that of its namespace's current tenant, so its calls do not run.`);
  },
});

async function* pagesIn(file: string): AsyncGenerator<Page & { line: number }> {
  let [number, isComplete] = [0, false];
  const damaged = (problem: string) =>
    new UserError(`${file} ${problem}. Make it again with "clad store export".`);
  try {
    for await (const line of createInterface({ input: createReadStream(file), crlfDelay: Infinity })) {
      number++;
      // This removes a byte order mark too.
      if (!line.trim()) continue;
      const parsed = parseJson(line.trim());
      const value = isRecord(parsed) ? parsed : {};
      if (number === 1 && value.format !== FORMAT) throw damaged(`is not an export in the format ${FORMAT}`);
      isComplete = value.end === true;
      if (isPage(value)) yield { ...value, line: number };
      else if (number > 1 && !isComplete) throw damaged(`is damaged in line ${number}`);
    }
  } catch (error) {
    throw error instanceof UserError ? error : new UserError(`Cannot read ${file}: ${messageOf(error)}.`);
  }
  if (!isComplete) throw damaged("is incomplete");
}

function isPage(value: Record<string, unknown>): value is Page {
  const { store, table, rows } = value;
  return (
    typeof store === "string" &&
    STORE_NAME.test(store) &&
    TABLES.some((each) => each === table) &&
    Array.isArray(rows)
  );
}

const snapshot = action({
  names: ["snapshot"],
  summary: "write the snapshots that a backup of the store's volume restores from",
  flags: {},
  async run(_, session) {
    const { count } = await (await connectToStore(await session.connect()))("snapshot", {}, {});
    print(`Wrote ${counted(count, "snapshot")}. The other stores have not changed since their last.`);
  },
});

export const storeCommands: Group = {
  names: ["store"],
  summary: "inspect, export and import the state store, which has async calls, logs and usage",
  actions: [list, exportStores, importStores, snapshot],
};
