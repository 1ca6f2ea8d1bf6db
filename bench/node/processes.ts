/** What the processes of a node's pods use, read from outside them. */
import { readdirSync, readFileSync } from "node:fs";
import type { Stored } from "../../src/kube/objects.ts";

/** Fixed by the kernel's interface, whatever its own clock. */
const TICKS_PER_SECOND = 100;

function read(pid: number, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, "utf8");
  } catch {
    // It has ended since it was listed.
    return "";
  }
}

/** Of their containers, and so without the sandbox and the shim that every pod has. */
export function processesOf(pods: Stored[], command = /./): number[] {
  const marks = new Set(pods.map(({ metadata }) => `HOSTNAME=${metadata.name}`));
  return readdirSync("/proc")
    .map(Number)
    .filter(
      (pid) =>
        pid &&
        read(pid, "environ")
          .split("\0")
          .some((variable) => marks.has(variable)),
    )
    .filter((pid) => command.test(read(pid, "cmdline")));
}

export function cpuSeconds(pids: number[]): number {
  const ticksOf = (pid: number) => {
    const [user, system] = read(pid, "stat")
      .replace(/^.*\) /, "")
      .split(" ")
      .slice(11, 13);
    return Number(user) + Number(system);
  };
  return pids.reduce((sum, pid) => sum + ticksOf(pid), 0) / TICKS_PER_SECOND;
}

function mibOf(pids: number[], field: string): number {
  const line = new RegExp(`^${field}: +(\\d+)`, "m");
  return pids.reduce((sum, pid) => sum + Number(line.exec(read(pid, "smaps_rollup"))?.[1] ?? 0), 0) / 1024;
}

/** The proportional set size: a page that processes share is split between them. */
export function pssMib(pids: number[]): number {
  return mibOf(pids, "Pss");
}

/** What no further copy of the program can share. */
export function privateMib(pids: number[]): number {
  return mibOf(pids, "Anonymous");
}
