import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Port } from "../api/names.ts";
import type { StartupRequest } from "../api/protocol.ts";
import { messageOf } from "../base/errors.ts";
import { isListening } from "../base/http-client.ts";
import { DeadlineError, poll, SECOND, withDeadline } from "../base/time.ts";
import { Failure } from "./errors.ts";
import { fetchAll, type Fetcher } from "./fetch.ts";
import { load } from "./runtime-client.ts";
import { socketsOn } from "./proc-net.ts";

/**
 * For a pod that holds one function from its start. The result resolves once the runtime that listens now has the
 * function. A restarted runtime has a new socket, and the mark is a file so that it outlives a restart of ours.
 */
export function loaderOf(fetcher: Fetcher, { timeoutMs, ...order }: StartupRequest): () => Promise<void> {
  const runtime = fetcher.addresses.sibling(Port.runtime);
  const mark = join(fetcher.dirs.code, ".loaded-into");

  const ensureLoaded = async () => {
    // No deadline: the kubelet says why a runtime does not start.
    await poll(() => isListening(runtime), { timeoutMs: Infinity });
    const listening = await socketsOn(fetcher.addresses.bind(Port.runtime).port, "listening");
    const marked = (await readFile(mark, "utf8").catch(() => undefined))?.split(",");
    if (marked?.some((socket) => (listening.length > 0 ? listening.includes(socket) : true))) return;

    await withDeadline(timeoutMs, undefined, async (signal) => {
      await fetchAll(fetcher, order, signal);
      await load(fetcher, order, signal);
    }).catch((error: unknown) => {
      if (!(error instanceof DeadlineError)) throw error;
      throw new Failure(
        500,
        "StartTimedOut",
        `The code did not load within ${timeoutMs / SECOND} s. Raise --specializationtimeout.`,
      );
    });
    await writeFile(mark, listening.join(","));
  };

  let loading: Promise<void> | undefined;
  return () => (loading ??= ensureLoaded().finally(() => (loading = undefined)));
}

/** The executor reads this from the pod's status, and puts it on the Function. */
export function terminationMessage(error: unknown): string {
  const message =
    error instanceof Failure ? `${error.reason}: ${error.message}` : `StartFailed: ${messageOf(error)}`;
  // The kubelet keeps the last 4 KiB, and the reason is at the start.
  return Buffer.from(message).subarray(0, 4000).toString();
}
