/**
 * Lists TCP sockets from `/proc/net`. A pod's containers share a network namespace, so the runtime's sockets
 * appear too.
 */

import { readFile } from "node:fs/promises";

const STATES = { established: "01", listening: "0A" };

/** Returns the inodes of the sockets that are on one of the local ports and in the given state. */
export async function socketsOn(ports: number[], state: keyof typeof STATES): Promise<string[]> {
  const tables = await Promise.all(
    ["tcp", "tcp6"].map((name) => readFile(`/proc/net/${name}`, "utf8").catch(() => "")),
  );
  return tables
    .flatMap((table) => table.split("\n"))
    .map((row) => row.trim().split(/\s+/))
    .filter(
      ([, local = "", , code]) =>
        code === STATES[state] && ports.includes(parseInt(local.split(":")[1] ?? "", 16)),
    )
    .map((columns) => columns[9] ?? "");
}
