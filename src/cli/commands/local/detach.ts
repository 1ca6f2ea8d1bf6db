/** Runs a cluster in a process that outlives this one, and passes on what it says until it is ready. */
import { spawn } from "node:child_process";
import { UserError } from "../../../base/errors.ts";
import type { Progress } from "../../../local/progress.ts";
import type { Summary } from "../../../local/state.ts";

type Report = { step: string } | { bytes: [number, number] } | { ready: Summary } | { error: string };

const DETACHED = "CLADDING_DETACHED";

/** The parent's side: runs this very command again, in a session of its own. */
export function startDetached(progress: Progress): Promise<Summary> {
  const child = spawn(process.execPath, process.argv.slice(1), {
    detached: true,
    stdio: ["ignore", "ignore", "ignore", "ipc"],
    env: { ...process.env, [DETACHED]: "true" },
  });
  return new Promise((resolve, reject) => {
    let failure = "The cluster's process ended before it was ready.";
    child.once("error", reject).once("close", () => reject(new UserError(failure)));
    child.on("message", (report: Report) => {
      if ("step" in report) progress.step(report.step);
      else if ("bytes" in report) progress.bytes(...report.bytes);
      else if ("error" in report) failure = report.error;
      else {
        child.disconnect();
        child.unref();
        resolve(report.ready);
      }
    });
  });
}

export interface Parent {
  progress: Progress;
  ready: (summary: Summary) => void;
  failed: (message: string) => Promise<void>;
}

/** The child's side, or `undefined` in any other process. If the parent is interrupted, the start is given up. */
export function detachedFrom(): Parent | undefined {
  if (!process.env[DETACHED] || !process.send) return undefined;
  const send = (report: Report) => new Promise<void>((resolve) => process.send?.(report, () => resolve()));
  const giveUp = () => process.kill(process.pid, "SIGTERM");
  process.once("disconnect", giveUp);
  return {
    progress: { step: (step) => void send({ step }), bytes: (...bytes) => void send({ bytes }) },
    failed: (error) => send({ error }),
    ready(ready) {
      process.off("disconnect", giveUp);
      void send({ ready });
    },
  };
}
