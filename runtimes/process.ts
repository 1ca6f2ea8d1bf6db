import { spawn, type ChildProcessWithoutNullStreams } from "node:child_process";
import type { Readable } from "node:stream";
import { onAbort, SECOND } from "../src/base/time.ts";

export interface Started {
  child: ChildProcessWithoutNullStreams;
  /** Settles after the last output, and rejects unless the command has succeeded. */
  ended: Promise<void>;
}

/** Runs a user's command. All that it starts ends with it, or with `signal`. */
export function start(
  [program = "", ...args]: string[],
  { cwd, env, signal }: { cwd: string; env: NodeJS.ProcessEnv; signal: AbortSignal },
): Started {
  const child = spawn(program, args, { cwd, env, detached: true });
  const killGroup = () => {
    try {
      if (child.pid) process.kill(-child.pid, "SIGKILL");
    } catch {
      /* All of it has ended already. */
    }
  };
  const detach = onAbort(signal, killGroup);
  // A command need not read its input.
  child.stdin.on("error", () => undefined);
  child.once("exit", () => {
    detach();
    killGroup();
    // A process that has left the group may hold the output open.
    const cut = setInterval(() => {
      for (const output of [child.stdout, child.stderr])
        if (signal.aborted) output.destroy();
        else cutIfDry(output);
    }, SECOND);
    child.once("close", () => clearInterval(cut));
  });
  const ended = new Promise<void>((resolve, reject) => {
    child.once("error", (error) => reject(new Error(`${program} cannot be started: ${error.message}`)));
    child.once("close", (code, killer) =>
      code === 0 ? resolve() : reject(new Error(`${program} ended with ${killer ?? `status ${code}`}`)),
    );
  });
  return { child, ended };
}

/** Output that waits for its reader is not cut. Some may still be in the pipe, so that is given one more turn. */
function cutIfDry(output: Readable): void {
  if (!output.readableFlowing || output.readableLength > 0) return;
  const cut = setImmediate(() => output.destroy());
  output.once("data", () => clearImmediate(cut));
}
