/** Loads the function in a pod that is created for one function, as a newdeploy pod is. */

import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { PACKAGE_CHANGED } from "../api/archive-digest.ts";
import { Port } from "../api/names.ts";
import type { StartupRequest } from "../api/protocol.ts";
import { messageOf } from "../base/errors.ts";
import { isListening, withRetry } from "../base/http-client.ts";
import { DeadlineError, poll, SECOND, withDeadline } from "../base/time.ts";
import { FetcherError } from "./errors.ts";
import { fetchAll, type Fetcher } from "./fetch.ts";
import { loadIntoRuntime } from "./runtime-client.ts";
import { socketsOn } from "./proc-net.ts";

/**
 * Returns a function that resolves once the running runtime has loaded the code.
 *
 * A marker file records the inodes of the runtime's listening sockets. A restarted runtime has new sockets,
 * so the code is loaded again. A restarted fetcher finds the marker, so the code is not loaded twice.
 */
export function createStartupLoader(
  fetcher: Fetcher,
  { timeoutMs, ...request }: StartupRequest,
): () => Promise<void> {
  const runtime = fetcher.addresses.sibling(Port.runtime);
  const markerFile = join(fetcher.dirs.code, ".loaded-into");

  const ensureLoaded = async () => {
    // There is no timeout, because the kubelet reports why a runtime does not start.
    await poll(() => isListening(runtime), { timeoutMs: Infinity });
    const listening = await socketsOn([fetcher.addresses.bind(Port.runtime).port], "listening");
    const loadedSockets = (await readFile(markerFile, "utf8").catch(() => undefined))?.split(",");
    if (loadedSockets?.some((socket) => (listening.length > 0 ? listening.includes(socket) : true))) return;

    await withDeadline(timeoutMs, undefined, async (signal) => {
      // After an update of the Package, this pod is replaced, unless a rollback brings its code back first.
      const isRetryable = (error: unknown) =>
        error instanceof FetcherError && error.reason === PACKAGE_CHANGED;
      await withRetry(() => fetchAll(fetcher, request, signal), {
        retryForMs: Infinity,
        isRetryable,
        signal,
      });
      await loadIntoRuntime(fetcher, request, signal);
    }).catch((error: unknown) => {
      if (!(error instanceof DeadlineError)) throw error;
      const message = `The code did not load within ${timeoutMs / SECOND} s. Raise --specializationtimeout.`;
      throw new FetcherError(500, "StartTimedOut", message);
    });
    await writeFile(markerFile, listening.join(","));
  };

  let loading: Promise<void> | undefined;
  return () => (loading ??= ensureLoaded().finally(() => (loading = undefined)));
}

/**
 * Returns the container's termination message. The executor copies it from the pod's status to the Function.
 */
export function terminationMessage(error: unknown): string {
  const message =
    error instanceof FetcherError ? `${error.reason}: ${error.message}` : `StartFailed: ${messageOf(error)}`;
  // The kubelet keeps only the last 4 KiB, which would cut off the reason at the start.
  return Buffer.from(message).subarray(0, 4000).toString();
}
