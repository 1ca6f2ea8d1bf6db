/**
 * Implements `spec apply --watch`. It polls file metadata, because file system events miss renames, mounts
 * and network drives.
 */

import { stat } from "node:fs/promises";
import { hashObject } from "../../base/data.ts";
import { linkedAbortController, sleepOrAbort, terminationSignal } from "../../base/time.ts";
import { formatError } from "../framework/format-error.ts";
import type { Session } from "../framework/context.ts";
import { warn } from "../output/terminal.ts";
import { apply, type ApplyFlags } from "./apply.ts";
import { includedBy, selectionOf } from "./archives.ts";
import { Diagnostics, type Specs } from "./model.ts";
import { readSpecs, specFiles, type SpecLocation } from "./read.ts";

const MIN_POLL_INTERVAL_MS = 200;

export async function applyOnChange(flags: ApplyFlags, session: Session): Promise<void> {
  // Fail now on the errors that editing a file cannot fix.
  await Promise.all([session.connect(), specFiles(flags)]);
  const signal = terminationSignal();
  const readState = stateReader(flags);

  for (let seen = await readState(); !signal.aborted;) {
    // A new edit cancels the wait for a build, but never the writes.
    const round = linkedAbortController(signal);
    const applying = apply(flags, session, round.signal)
      .catch((error: unknown) => round.signal.aborted || warn(`Error: ${formatError(error)}`))
      .then(() => round.signal.aborted || warn("Watching for changes. Press Ctrl-C to stop."));
    seen = await waitForChange(readState, seen, signal);
    round.abort();
    await applying;
  }
}

/** Waits until the files differ from `seen` and have stopped changing. Returns their new hash. */
async function waitForChange(
  readState: () => Promise<string>,
  seen: string,
  signal: AbortSignal,
): Promise<string> {
  let [last, pauseMs] = [seen, MIN_POLL_INTERVAL_MS];
  while (!signal.aborted) {
    await sleepOrAbort(pauseMs, signal);
    const startedAt = performance.now();
    const state = await readState();
    if (state !== seen && state === last) break;
    // Polling takes at most a fifth of the time, however many files there are.
    [last, pauseMs] = [state, Math.max(MIN_POLL_INTERVAL_MS, 4 * (performance.now() - startedAt))];
  }
  return last;
}

/**
 * Returns a function that hashes the metadata of the spec files and of all files that their archives include.
 */
function stateReader(location: SpecLocation): () => Promise<string> {
  let known: { state: string; specs?: Specs } | undefined;
  const readState = async () => {
    const state = await hashFileStats(await specFiles(location));
    if (known?.state !== state) {
      known = { state };
      known.specs = await readSpecs(location, new Diagnostics({ strict: false, show: () => undefined }));
    }
    return state + (known.specs ? await hashFileStats(await includedFiles(known.specs)) : "");
  };
  // Errors are ignored here, because the apply reports them.
  return () => readState().catch(() => known?.state ?? "");
}

async function includedFiles(specs: Specs): Promise<string[]> {
  const files = [];
  for (const upload of specs.uploads) {
    const { entries } = await selectionOf(specs, upload, (await includedBy(specs, upload)).flat());
    files.push([...entries.values()].map(({ real }) => real));
  }
  return files.flat();
}

async function hashFileStats(files: string[]): Promise<string> {
  const readState = async (file: string) => {
    const { size, ctimeMs, ino } = await stat(file);
    return [file, size, ctimeMs, ino];
  };
  return hashObject(await Promise.all(files.map(readState)));
}
