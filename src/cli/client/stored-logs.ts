/** Reads the lines that the state store has kept of a function's pods, and merges them with those of live pods. */

import type { LogFilter } from "../../api/log-lines.ts";
import { messageOf } from "../../base/errors.ts";
import type { Connection } from "../framework/context.ts";
import { warnOnce } from "../output/terminal.ts";
import { keepLast, type LogEntry, type LogQuery } from "./logs.ts";
import { connectToStore, NoStoreError } from "./store.ts";

const MAX_STORED_LINES = 100_000;

/** It does not throw, because live pods' logs are of use without these, and need fewer rights. */
export async function storedLog(
  connection: Connection,
  { name, pod, selection }: LogQuery,
  { tailLines, ...filter }: LogFilter & { tailLines: number },
): Promise<LogEntry[]> {
  try {
    const store = await connectToStore(connection);
    const request = {
      function: name,
      pod,
      versions: selection?.versions,
      tailLines: Math.min(tailLines, MAX_STORED_LINES),
    };
    const { lines, searchedFrom } = await store("readLog", { ...request, ...filter });
    if (searchedFrom)
      warnOnce(
        `The search of stored logs has stopped at ${searchedFrom}. Narrow it with --pod or --version.`,
      );
    return lines;
  } catch (error) {
    if (!(error instanceof NoStoreError))
      warnOnce(`The logs of pods that are gone are left out. ${messageOf(error)}`);
    return [];
  }
}

/** Returns the last lines of both lists, oldest first. The store has some lines of live pods too. */
export function mergeLogs(live: LogEntry[], stored: LogEntry[], tailLines: number): LogEntry[] {
  const keyOf = ({ pod, time }: LogEntry) => `${pod} ${time}`;
  const known = new Set(live.map(keyOf));
  const entries = [...stored.filter((entry) => !known.has(keyOf(entry))), ...live];
  keepLast(entries, tailLines);
  return entries;
}
