/** Runs child processes that never outlive this process. */

import { spawn, type ChildProcess } from "node:child_process";
import { constants } from "node:os";
import type { Readable } from "node:stream";
import { onAbort, SECOND } from "../base/time.ts";

export interface ChildOptions {
  command: string[];
  env?: NodeJS.ProcessEnv;
  cwd?: string;
  /** Receives stdout and stderr as they are written. */
  onOutput: (chunk: Buffer) => void;
}

/**
 * A shell wrapper that kills the child's process group when the pipe on descriptor 3 closes. The pipe closes
 * when the child exits or when this process ends, even by SIGKILL.
 */
const KILL_GROUP_WRAPPER = '(read _ <&3; kill -s KILL 0) >/dev/null 2>&1 4>&- & exec "$@" 3<&-';

/** A child process in its own process group. The group is killed when the child or this process ends. */
export class ManagedProcess {
  /** Resolves with the exit code, or 128 plus the signal number, after the last output. It never rejects. */
  readonly exited: Promise<number>;
  /** The child's file descriptor 4, to which bubblewrap writes the PID of the sandboxed command. */
  readonly infoPipe: Readable;
  readonly #process: ChildProcess;

  constructor({ command, env, cwd, onOutput }: ChildOptions) {
    const child = spawn("/bin/sh", ["-c", KILL_GROUP_WRAPPER, "sh", ...command], {
      env,
      cwd,
      detached: true,
      stdio: ["ignore", "pipe", "pipe", "pipe", "pipe"],
    });
    const [, stdout, stderr, lifetimePipe, reports] = child.stdio;
    for (const stream of [stdout, stderr]) stream?.on("data", onOutput);
    for (const stream of [lifetimePipe, reports]) stream?.on("error", () => undefined);

    this.#process = child;
    this.infoPipe = reports as Readable;
    this.exited = new Promise((resolve) => {
      child.once("error", (error) => {
        onOutput(Buffer.from(`${error.message}\n`));
        resolve(127);
      });
      child.once("exit", (code, signal) => {
        const done = () => resolve(code ?? 128 + (signal ? constants.signals[signal] : 0));
        lifetimePipe?.destroy();
        this.infoPipe.resume();
        // A process that has left the group may keep the pipes open, so wait only a second for them to close.
        setTimeout(done, SECOND).unref();
        child.once("close", done);
      });
    });
  }

  get pid(): number | undefined {
    return this.#process.pid;
  }

  signal(name: NodeJS.Signals): void {
    this.#process.kill(name);
  }

  async stop(graceMs: number): Promise<void> {
    this.signal("SIGTERM");
    const force = setTimeout(() => this.signal("SIGKILL"), graceMs);
    await this.exited;
    clearTimeout(force);
  }
}

/** Runs a command, and returns whether it succeeded and the end of its output. Throws if `signal` aborts. */
export async function run(
  command: string[],
  signal: AbortSignal,
  env?: NodeJS.ProcessEnv,
): Promise<{ ok: boolean; output: string }> {
  let output = "";
  const child = new ManagedProcess({
    command,
    env,
    onOutput: (chunk) => (output = (output + chunk.toString()).slice(-16_384)),
  });
  const detach = onAbort(signal, () => child.signal("SIGKILL"));
  const code = await child.exited;
  detach();
  signal.throwIfAborted();
  return { ok: code === 0, output: output.trim() };
}

export function lastLines(text: string, count: number): string {
  return text.trim().split("\n").slice(-count).join("\n");
}
