/** Implements `spec apply --watch`, and lists the files that a spec directory depends on. */

import { stat } from "node:fs/promises";
import { terminationSignal } from "../../base/time.ts";
import type { Session } from "../framework/context.ts";
import { warn } from "../output/terminal.ts";
import { redeployOnChange } from "../watch/redeploy.ts";
import { apply, type ApplyFlags } from "./apply.ts";
import { filesOfUpload } from "./archives.ts";
import { Diagnostics, type Specs } from "./model.ts";
import { readSpecs, specFiles, type SpecLocation } from "./read.ts";

export async function applyOnChange(flags: ApplyFlags, session: Session): Promise<void> {
  // Fail now on the errors that editing a file cannot fix.
  await Promise.all([session.connect(), specFiles(flags)]);
  const announce = (signal: AbortSignal) => {
    if (!signal.aborted) warn("Watching for changes. Press Ctrl-C to stop.");
    return false;
  };
  await redeployOnChange(
    {
      files: specFileLister(flags),
      deploy: async (signal) => void (await apply(flags, session, { signal }).then(() => announce(signal))),
      afterFailure: (signal) => Promise.resolve(announce(signal)),
    },
    terminationSignal(),
  );
}

/**
 * Returns a function that lists the spec files, and all files that their archives include. It ignores errors
 * in the specs, because the apply reports them.
 */
export function specFileLister(location: SpecLocation): () => Promise<string[]> {
  let known: { version: string; specs?: Specs } | undefined;
  return async () => {
    const files = await specFiles(location);
    const times = await Promise.all(files.map(async (file) => (await stat(file)).ctimeMs));
    const version = JSON.stringify([files, times]);
    if (known?.version !== version) {
      const diagnostics = new Diagnostics({ strict: false, show: () => undefined });
      known = { version, specs: await readSpecs(location, diagnostics).catch(() => undefined) };
    }
    const { specs } = known;
    const included = await Promise.allSettled(
      specs?.uploads.map((upload) => filesOfUpload(specs, upload)) ?? [],
    );
    return [...files, ...included.flatMap((each) => (each.status === "fulfilled" ? each.value : []))];
  };
}
