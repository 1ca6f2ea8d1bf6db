/** Runs the local cluster in a background process, and relays its progress until the cluster is ready. */

import { spawn } from "node:child_process";
import { UserError } from "../../../base/errors.ts";
import type { Progress } from "../../../local/progress.ts";
import type { Summary } from "../../../local/state.ts";

type ChildMessage =
  | { type: "step"; text: string }
  | { type: "bytes"; bytes: [number, number] }
  | { type: "ready"; summary: Summary }
  | { type: "error"; text: string };

const DETACHED = "CLADDING_DETACHED";

/**
 * Runs `clad` with `args` as a detached child process, and resolves when its cluster is ready. By default, it runs
 * the current command again.
 */
export function startDetached(progress: Progress, args = process.argv.slice(2)): Promise<Summary> {
  const child = spawn(process.execPath, [process.argv[1] ?? "", ...args], {
    detached: true,
    stdio: ["ignore", "ignore", "ignore", "ipc"],
    env: { ...process.env, [DETACHED]: "true" },
  });
  return new Promise((resolve, reject) => {
    let failure = "The cluster's process ended before it was ready.";
    child.once("error", reject).once("close", () => reject(new UserError(failure)));
    child.on("message", (message: ChildMessage) => {
      if (message.type === "step") progress.step(message.text);
      else if (message.type === "bytes") progress.bytes(...message.bytes);
      else if (message.type === "error") failure = message.text;
      else {
        child.disconnect();
        child.unref();
        resolve(message.summary);
      }
    });
  });
}

export interface Parent {
  progress: Progress;
  ready: (summary: Summary) => void;
  failed: (message: string) => Promise<void>;
}

/**
 * Returns the channel to the parent in a detached child, and `undefined` in any other process. The child
 * stops if the parent exits before the cluster is ready.
 */
export function connectToParent(): Parent | undefined {
  if (!process.env[DETACHED] || !process.send) return undefined;
  const send = (message: ChildMessage) =>
    new Promise<void>((resolve) => process.send?.(message, () => resolve()));
  const stop = () => process.kill(process.pid, "SIGTERM");
  process.once("disconnect", stop);
  return {
    progress: {
      step: (text) => void send({ type: "step", text }),
      bytes: (...bytes) => void send({ type: "bytes", bytes }),
    },
    failed: (text) => send({ type: "error", text }),
    ready(summary) {
      process.off("disconnect", stop);
      void send({ type: "ready", summary });
    },
  };
}
