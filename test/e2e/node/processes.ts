/**
 * Runs programs on the test nodes. The state is in files, because Vitest's setup and tests run in different
 * processes.
 */

import { appendFileSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { onAbort, poll, SECOND, sleepOrAbort } from "../../../src/base/time.ts";
import { ManagedProcess } from "../../../src/local/child-process.ts";
import { asArguments, tuningEnv, type ProgramFlags } from "../../../src/local/kubernetes-config.ts";
import { succeed, words } from "../../support/commands.ts";
import { NODE_1, type TestNode } from "./config.ts";

export const CLUSTER_DIR = process.env.E2E_OWN_NODE ?? "";

/** Writes a file in the cluster's folder, and returns its path. */
export function writeFile(name: string, content: string | object): string {
  const path = join(CLUSTER_DIR, name);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, typeof content === "string" ? content : JSON.stringify(content));
  return path;
}

export function pidOf(node: string, program: string): number {
  return Number(readFileSync(join(CLUSTER_DIR, node, `${program}.pid`), "utf8"));
}

/** Wraps `command` to run in a node's namespaces. The caller is already in those of the first node. */
export function onNode(node: string, command: string[]): string[] {
  if (node === NODE_1.name) return command;
  return [...words(`nsenter --net --mount --uts --target ${pidOf(node, "namespaces")}`), ...command];
}

/** Returns the path at which this process can access a node's file. */
export function pathOn(node: string, path: string): string {
  return node === NODE_1.name ? path : `/proc/${pidOf(node, "namespaces")}/root${path}`;
}

export function runOn(node: string, line: string, ...more: string[]): Promise<string> {
  return succeed(onNode(node, words(line, more)));
}

/** Restarts a program whenever it ends, as systemd would, until `signal` aborts. */
export async function supervise(
  { name }: TestNode,
  program: string,
  flags: ProgramFlags,
  { signal, env }: { signal: AbortSignal; env?: NodeJS.ProcessEnv },
): Promise<void> {
  const log = writeFile(`logs/${name}/${program}.log`, "");
  while (!signal.aborted) {
    const child = new ManagedProcess({
      command: onNode(name, [program, ...asArguments(flags)]),
      env: { PATH: process.env.PATH, ...tuningEnv(), ...env },
      onOutput: (chunk) => appendFileSync(log, chunk),
    });
    writeFile(`${name}/${program}.pid`, String(child.pid));
    const detach = onAbort(signal, () => child.signal("SIGKILL"));
    await child.exited;
    detach();
    await sleepOrAbort(SECOND, signal);
    await poll(() => !existsSync(join(CLUSTER_DIR, name, `${program}.held`)), { timeoutMs: Infinity });
  }
}

/** Kills a program on the first node, and keeps it from restarting for `ms`. */
export async function stopFor(program: string, ms: number): Promise<void> {
  const held = writeFile(`${NODE_1.name}/${program}.held`, "");
  process.kill(pidOf(NODE_1.name, program), "SIGKILL");
  await sleepOrAbort(ms);
  rmSync(held);
}
