import { readFile } from "node:fs/promises";

const STATES = { established: "01", listening: "0A" };

/** The inodes of a local port's sockets. A pod's containers share one network namespace, and so this table. */
export async function socketsOn(port: number, state: keyof typeof STATES): Promise<string[]> {
  const tables = await Promise.all(
    ["tcp", "tcp6"].map((name) => readFile(`/proc/net/${name}`, "utf8").catch(() => "")),
  );
  return tables
    .flatMap((table) => table.split("\n"))
    .map((row) => row.trim().split(/\s+/))
    .filter(
      ([, local = "", , code]) => code === STATES[state] && parseInt(local.split(":")[1] ?? "", 16) === port,
    )
    .map((columns) => columns[9] ?? "");
}
