/** Deploys again after every change to the files. `clad dev` and `spec apply --watch` both run this loop. */

import { errorCodeOf } from "../../base/errors.ts";
import { backoff, linkedAbortController, SECOND, sleepOrAbort } from "../../base/time.ts";
import { hasStatus } from "../../kube/client.ts";
import { ConnectionError } from "../../kube/transport.ts";
import { stopBundling } from "../archive/code-file.ts";
import { formatError } from "../framework/format-error.ts";
import { warn } from "../output/terminal.ts";
import { FileWatcher } from "./file-watcher.ts";

/** Each `signal` aborts at the next change. It must end a wait, and never a write. */
export interface Deployer {
  files: () => Promise<string[]>;
  deploy: (signal: AbortSignal) => Promise<void>;
  /** Runs after a failure has been printed. If it returns true, the deploy runs again without a change. */
  afterFailure: (signal: AbortSignal) => Promise<boolean>;
}

/** Runs until `signal` aborts. Only one deploy runs at a time, so the last one always has the last save. */
export async function redeployOnChange(deployer: Deployer, signal: AbortSignal): Promise<void> {
  const watcher = new FileWatcher(deployer.files);
  await watcher.start();
  while (!signal.aborted) {
    const untilChange = linkedAbortController(signal);
    const deploying = deployWithRetries(deployer, untilChange.signal);
    await watcher.waitForChange(signal);
    untilChange.abort();
    await deploying;
  }
  watcher.close();
  await stopBundling();
}

async function deployWithRetries({ deploy, afterFailure }: Deployer, signal: AbortSignal): Promise<void> {
  let shown = "";
  for (let failures = 1; !signal.aborted; failures++) {
    try {
      return await deploy(signal);
    } catch (error) {
      // An editor's temporary file can disappear while its folder is being zipped.
      if (signal.aborted || (failures === 1 && errorCodeOf(error) === "ENOENT")) continue;
      const message = `Error: ${formatError(error)}${isTemporary(error) ? "\nclad will keep trying." : ""}`;
      if (message !== shown) warn((shown = message));
      if (isTemporary(error)) await sleepOrAbort(backoff(failures, SECOND / 2, 5 * SECOND), signal);
      else if (!(await afterFailure(signal).catch(() => false))) return;
    }
  }
}

function isTemporary(error: unknown): boolean {
  return error instanceof ConnectionError || hasStatus(error, 401, 429, 500, 502, 503, 504);
}
