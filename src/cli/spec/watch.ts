/** `spec apply --watch`. It compares what files look like, since change events miss renames, mounts and network drives. */
import { stat } from "node:fs/promises";
import { hashObject } from "../../base/data.ts";
import { linkedAbortController, sleepOrAbort, terminationSignal } from "../../base/time.ts";
import { explain } from "../framework/format-error.ts";
import type { Session } from "../framework/context.ts";
import { remark } from "../output/terminal.ts";
import { apply, type Applying } from "./apply.ts";
import { includedBy, selectionOf } from "./archives.ts";
import { Findings, type Specs } from "./model.ts";
import { readSpecs, specFiles, type SpecLocation } from "./read.ts";

const SHORTEST_PAUSE_MS = 200;

export async function applyOnChange(flags: Applying, session: Session): Promise<void> {
  // What no edit can mend ends the command.
  await Promise.all([session.connect(), specFiles(flags)]);
  const signal = terminationSignal();
  const look = observer(flags);

  for (let seen = await look(); !signal.aborted;) {
    // A further edit ends the wait for a build, but never the writes.
    const round = linkedAbortController(signal);
    const applying = apply(flags, session, round.signal)
      .catch((error: unknown) => round.signal.aborted || remark(`Error: ${explain(error)}`))
      .then(() => round.signal.aborted || remark("Watching for changes. Press Ctrl-C to stop."));
    seen = await nextState(look, seen, signal);
    round.abort();
    await applying;
  }
}

/** Waits until the files differ from `seen` and have stopped changing. */
async function nextState(look: () => Promise<string>, seen: string, signal: AbortSignal): Promise<string> {
  let [last, pauseMs] = [seen, SHORTEST_PAUSE_MS];
  while (!signal.aborted) {
    await sleepOrAbort(pauseMs, signal);
    const startedAt = performance.now();
    const state = await look();
    if (state !== seen && state === last) break;
    // Looking takes a fifth of the time at most, however many files there are.
    [last, pauseMs] = [state, Math.max(SHORTEST_PAUSE_MS, 4 * (performance.now() - startedAt))];
  }
  return last;
}

/** Gives a digest of the specs and of everything that their archives include. */
function observer(location: SpecLocation): () => Promise<string> {
  let known: { state: string; specs?: Specs } | undefined;
  const look = async () => {
    const state = await stateOf(await specFiles(location));
    if (known?.state !== state) {
      known = { state };
      known.specs = await readSpecs(location, new Findings({ strict: false, show: () => undefined }));
    }
    return state + (known.specs ? await stateOf(await includedFiles(known.specs)) : "");
  };
  // The apply tells what is wrong.
  return () => look().catch(() => known?.state ?? "");
}

async function includedFiles(specs: Specs): Promise<string[]> {
  const files = [];
  for (const upload of specs.uploads) {
    const { entries } = await selectionOf(specs, upload, (await includedBy(specs, upload)).flat());
    files.push([...entries.values()].map(({ real }) => real));
  }
  return files.flat();
}

async function stateOf(files: string[]): Promise<string> {
  const look = async (file: string) => {
    const { size, ctimeMs, ino } = await stat(file);
    return [file, size, ctimeMs, ino];
  };
  return hashObject(await Promise.all(files.map(look)));
}
