/** Runs a user's command in its own process group, for the binary runtime and the builder. */

import { spawn, type ChildProcessWithoutNullStreams } from "node:child_process";
import type { Readable } from "node:stream";
import { onAbort, SECOND } from "../src/base/time.ts";

export interface StartedCommand {
  child: ChildProcessWithoutNullStreams;
  /** Settles after the last output, and rejects if the command failed. */
  ended: Promise<void>;
}

/** Starts a command. Its process group is killed when the command exits or `signal` aborts. */
export function startCommand(
  [program = "", ...args]: string[],
  { cwd, env, signal }: { cwd: string; env: NodeJS.ProcessEnv; signal: AbortSignal },
): StartedCommand {
  const child = spawn(program, args, { cwd, env, detached: true });
  const killGroup = () => {
    try {
      if (child.pid) process.kill(-child.pid, "SIGKILL");
    } catch {
      /** The group has already exited. */
    }
  };
  const detach = onAbort(signal, killGroup);
  // A command may exit without reading its input.
  child.stdin.on("error", () => undefined);
  child.once("exit", () => {
    detach();
    killGroup();
    // A process that has left the group may keep the output open.
    const closeTimer = setInterval(() => {
      for (const output of [child.stdout, child.stderr])
        if (signal.aborted) output.destroy();
        else closeIfDrained(output);
    }, SECOND);
    child.once("close", () => clearInterval(closeTimer));
  });
  const ended = new Promise<void>((resolve, reject) => {
    child.once("error", (error) => reject(new Error(`${program} cannot be started: ${error.message}`)));
    child.once("close", (code, exitSignal) =>
      code === 0 ? resolve() : reject(new Error(`${program} ended with ${exitSignal ?? `status ${code}`}`)),
    );
  });
  return { child, ended };
}

/**
 * Closes the output unless it has unread data. It waits one event loop iteration for data that is still in
 * the pipe.
 */
function closeIfDrained(output: Readable): void {
  if (!output.readableFlowing || output.readableLength > 0) return;
  const pendingClose = setImmediate(() => output.destroy());
  output.once("data", () => clearImmediate(pendingClose));
}
