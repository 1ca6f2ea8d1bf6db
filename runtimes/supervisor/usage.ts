/** Reads a process's use of memory and CPU from /proc. A process that has exited uses none. */

import { readFileSync } from "node:fs";

function read(pid: number, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, "latin1");
  } catch {
    return "";
  }
}

/** Returns the resident bytes that no file backs. The code of the runtime is shared, and so does not count. */
export function memoryOf(pid: number): number {
  return Number(/RssAnon:\s*(\d+)/.exec(read(pid, "status"))?.[1] ?? 0) * 1024;
}

/** Returns the CPU time of the process and of the children that it has waited for. Linux counts it in hundredths. */
export function cpuSecondsOf(pid: number): number {
  const times = read(pid, "stat").replace(/.*\) /s, "").split(" ").slice(11, 15);
  return times.reduce((sum, each) => sum + Number(each), 0) / 100;
}
