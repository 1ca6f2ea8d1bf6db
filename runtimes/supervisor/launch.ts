/** Starts the processes of workers. Each is a whole runtime with a port of its own, and leads its own process group. */

import { spawn } from "node:child_process";
import { constants, openSync } from "node:fs";
import { Socket } from "node:net";
import type { Readable } from "node:stream";
import {
  HANDLER_KINDS,
  SUPERVISOR_FD,
  WARM_UP_VARIABLE,
  WORKERS_VARIABLE,
} from "../../src/api/worker-protocol.ts";
import { lines } from "../../src/base/streams.ts";

export interface WorkerProcess {
  pid: number;
  stdout: Readable;
  stderr: Readable;
  /** Rejects if the process exits before it listens. */
  port: Promise<number>;
  /** Resolves with the cause, such as "status 1" or "SIGSEGV". */
  exited: Promise<string>;
}

export type Launcher = (isSpare: boolean) => Promise<WorkerProcess>;

/**
 * Returns a launcher that runs the command for each worker. The libraries for a kind of handler take memory, so a spare
 * worker loads only those of the kinds that the pod has run, or all of them in a new pod.
 */
export function spawning([program = "", ...args]: string[]): Launcher {
  const usedKinds = new Set<string>();
  return (isSpare) =>
    new Promise((resolve, reject) => {
      const kinds = HANDLER_KINDS.filter((kind) => isSpare && (usedKinds.size === 0 || usedKinds.has(kind)));
      const env = {
        ...process.env,
        RUNTIME_PORT: "0",
        [WORKERS_VARIABLE]: undefined,
        [WARM_UP_VARIABLE]: kinds.join(),
      };
      const child = spawn(program, args, { env, detached: true, stdio: ["ignore", "pipe", "pipe", "pipe"] });
      const { 1: stdout, 2: stderr, [SUPERVISOR_FD]: channel } = child.on("error", reject).stdio;
      if (!child.pid || !stdout || !stderr || !channel) return;
      channel.on("data", (text) => {
        for (const kind of HANDLER_KINDS) if (String(text).includes(kind)) usedKinds.add(kind);
      });
      const exited = new Promise<string>((end) =>
        child.once("exit", (code, signal) => end(signal ?? `status ${code}`)),
      );
      const port = new Promise<number>((listen, fail) => {
        channel.on("error", fail).once("data", (text) => listen(Number(text)));
        void exited.then((cause) => fail(new Error(`the runtime has ended with ${cause}`)));
      });
      resolve({ pid: child.pid, stdout, stderr, port, exited });
    });
}

/** A line from runtimes/python/cladding_runtime/fork_server.py. `stdout` and `stderr` are the child's descriptors. */
type ForkEvent = { pid: number } & ({ port: number; stdout: number; stderr: number } | { cause: string });

/** Returns a launcher that runs the command once, and asks it to fork. The workers share the modules it has loaded. */
export function forking([program = "", ...args]: string[]): Launcher {
  const parent = spawn(program, args, { detached: true, stdio: ["pipe", "inherit", "inherit", "pipe"] });
  parent.once("exit", (code) => process.exit(code || 1));
  const waiting: ((worker: Promise<WorkerProcess>) => void)[] = [];
  const exits = new Map<number, (cause: string) => void>();

  const attach = ({ pid, port, stdout, stderr }: Extract<ForkEvent, { port: number }>) =>
    new Promise<WorkerProcess>((resolve) => {
      const open = (fd: number) =>
        new Socket({
          fd: openSync(`/proc/${pid}/fd/${fd}`, constants.O_RDONLY | constants.O_NONBLOCK),
          writable: false,
        });
      const exited = new Promise<string>((end) => exits.set(pid, end));
      resolve({ pid, stdout: open(stdout), stderr: open(stderr), port: Promise.resolve(port), exited });
    });
  void (async () => {
    for await (const line of lines(parent.stdio[3] as Readable)) {
      const event = JSON.parse(line) as ForkEvent;
      if ("port" in event) waiting.shift()?.(attach(event));
      else {
        exits.get(event.pid)?.(event.cause);
        exits.delete(event.pid);
      }
    }
  })();
  return () =>
    new Promise((resolve) => {
      waiting.push(resolve);
      parent.stdin?.write("\n");
    });
}
