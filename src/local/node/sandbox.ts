/** Gives a runtime its volumes at their real paths. This is for convenience, and isolates nothing. */
import { existsSync, readdirSync, readlinkSync } from "node:fs";
import { Path } from "../../api/names.ts";
import { isRecord, parseJson } from "../../base/data.ts";
import { readAll } from "../../base/streams.ts";
import { run, type Child } from "../child.ts";
import { onPath } from "../places.ts";

export interface Mount {
  source: string;
  target: string;
}

/** Gives `undefined` where it is not installed, or where user namespaces are off. */
export async function findBubblewrap(signal: AbortSignal): Promise<string | undefined> {
  const [path] = await onPath("bwrap");
  return path && (await run(sandboxed(path, [], ["/bin/sh", "-c", ":"]), signal)).ok ? path : undefined;
}

/** Without privileges a mount point cannot be made in the real root, so a new root is put together from its entries. */
export function sandboxed(bubblewrap: string, mounts: Mount[], command: string[]): string[] {
  const replaced = ["/dev", "/proc", Path.code, Path.secrets, Path.configMaps];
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

/** A signal to bubblewrap ends its command without warning, so a graceful stop needs the command's own id. */
export async function sandboxedPid(child: Child): Promise<number | undefined> {
  const info = await readAll(child.reports).then(parseJson, () => undefined);
  const pid = isRecord(info) ? info["child-pid"] : undefined;
  return typeof pid === "number" ? pid : undefined;
}
