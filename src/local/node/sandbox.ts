/**
 * Uses bubblewrap to show a runtime its volumes at their mount paths. This is a convenience, not a security
 * boundary.
 */

import { existsSync, readdirSync, readlinkSync } from "node:fs";
import { json } from "node:stream/consumers";
import { Path } from "../../api/names.ts";
import { isRecord } from "../../base/data.ts";
import { linkedAbortController, SECOND, sleepOrAbort } from "../../base/time.ts";
import { run, type ManagedProcess } from "../child-process.ts";
import { onPath } from "../paths.ts";

export interface Mount {
  source: string;
  target: string;
}

/** Returns the path of `bwrap`, or `undefined` if it is not installed or user namespaces are disabled. */
export async function findBubblewrap(signal: AbortSignal): Promise<string | undefined> {
  const [path] = await onPath("bwrap");
  return path && (await run(sandboxed(path, [], ["/bin/sh", "-c", ":"]), signal)).ok ? path : undefined;
}

/**
 * Wraps a command in bubblewrap. An unprivileged user cannot create mount points in `/`, so the sandbox gets
 * a new root in which each entry of the real root is mounted.
 */
export function sandboxed(bubblewrap: string, mounts: Mount[], command: string[]): string[] {
  const replaced = ["/dev", "/proc", Path.code, Path.packages, Path.secrets, Path.configMaps];
  const root = readdirSync("/", { withFileTypes: true }).flatMap((entry) => {
    const path = `/${entry.name}`;
    if (replaced.includes(path)) return [];
    return entry.isSymbolicLink() ? ["--symlink", readlinkSync(path), path] : ["--bind-try", path, path];
  });
  const volumes = mounts
    .filter(({ target }) => {
      const top = `/${target.split("/")[1] ?? ""}`;
      return replaced.slice(2).includes(top) || !existsSync(top);
    })
    .flatMap(({ source, target }) => ["--bind", source, target]);
  const lifetime = ["--unshare-pid", "--as-pid-1", "--die-with-parent", "--info-fd", "4"];
  return [bubblewrap, ...root, "--dev", "/dev", "--proc", "/proc", ...volumes, ...lifetime, "--", ...command];
}

/**
 * Returns a function that sends SIGTERM to the sandboxed command. Signalling bubblewrap would kill the
 * command.
 */
export function sandboxTerminator(child: ManagedProcess): () => void {
  const info = json(child.infoPipe).catch(() => undefined);
  const running = linkedAbortController();
  void child.exited.then(() => running.abort());

  const signalUntilExit = async () => {
    const report = await info;
    const pid = isRecord(report) ? report["child-pid"] : undefined;
    if (typeof pid !== "number") return child.signal("SIGTERM");
    // Repeat the signal. The command is PID 1 in its namespace, so it ignores signals until it has set a
    // handler.
    for (; !running.signal.aborted; await sleepOrAbort(SECOND, running.signal)) process.kill(pid, "SIGTERM");
  };
  return () => void signalUntilExit().catch(() => undefined);
}
