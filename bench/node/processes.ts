/** Reads the CPU time and memory of pods' processes from /proc. */

import { readdirSync, readFileSync } from "node:fs";
import type { Stored } from "../../src/kube/objects.ts";

/** The unit of CPU times in /proc. It does not depend on the kernel's tick rate. */
const TICKS_PER_SECOND = 100;

function read(pid: number, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, "utf8");
  } catch {
    // The process has exited since it was listed.
    return "";
  }
}

/** Returns the process ids of the pods' containers, without each pod's sandbox and shim. */
export function processesOf(pods: Stored[], command = /./): number[] {
  const hostnames = new Set(pods.map(({ metadata }) => `HOSTNAME=${metadata.name}`));
  return readdirSync("/proc")
    .map(Number)
    .filter(
      (pid) =>
        pid &&
        read(pid, "environ")
          .split("\0")
          .some((variable) => hostnames.has(variable)),
    )
    .filter((pid) => command.test(read(pid, "cmdline")));
}

/** Returns the process ids of every pod's containerd shim and pause container. */
export function sandboxProcesses(): number[] {
  return readdirSync("/proc")
    .map(Number)
    .filter((pid) => pid && /^\S*(containerd-shim|sleep\0infinity)/.test(read(pid, "cmdline")));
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

/** Returns the proportional set size, in which a shared page is divided among its processes. */
export function pssMib(pids: number[]): number {
  return mibOf(pids, "Pss");
}

/** Returns the anonymous memory, which another copy of the program cannot share. */
export function privateMib(pids: number[]): number {
  return mibOf(pids, "Anonymous");
}
