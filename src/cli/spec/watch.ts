/** Implements `spec apply --watch`, and lists the files that a spec directory depends on. */

import { stat } from "node:fs/promises";
import { Functions } from "../../api/kinds.ts";
import { terminationSignal } from "../../base/time.ts";
import { refOf } from "../../kube/objects.ts";
import type { Session } from "../framework/context.ts";
import { warn } from "../output/terminal.ts";
import { DevMarks } from "../versions/dev-marks.ts";
import { redeployOnChange } from "../watch/redeploy.ts";
import { apply, type ApplyFlags } from "./apply.ts";
import { filesOfUpload } from "./archives.ts";
import { Diagnostics, entriesOf, type Specs } from "./model.ts";
import { readSpecs, specFiles, type SpecLocation } from "./read.ts";

export async function applyOnChange(flags: ApplyFlags, session: Session): Promise<void> {
  // Fail now on the errors that editing a file cannot fix.
  const [{ kube }] = await Promise.all([session.connect(), specFiles(flags)]);
  const marks = new DevMarks(kube);
  const onRead = (specs: Specs) =>
    marks.renew(flags["dry-run"] ? [] : entriesOf(specs, Functions).map(({ object }) => refOf(object)));
  const announce = (signal: AbortSignal) => {
    if (!signal.aborted) warn("Watching for changes. Press Ctrl-C to stop.");
    return false;
  };
  await redeployOnChange(
    {
      files: specFileLister(flags),
      deploy: async (signal) =>
        void (await apply(flags, session, { signal, onRead, isDev: true }).then(() => announce(signal))),
      afterFailure: (signal) => Promise.resolve(announce(signal)),
    },
    terminationSignal(),
  );
  await marks.removeAll();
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
      // While the specs are broken, a save of the code must show the error again and not go unanswered.
      const last = known?.specs;
      known = { version, specs: await readSpecs(location, diagnostics).catch(() => last) };
    }
    const { specs } = known;
    const included = await Promise.allSettled(
      specs?.uploads.map((upload) => filesOfUpload(specs, upload)) ?? [],
    );
    return [...files, ...included.flatMap((each) => (each.status === "fulfilled" ? each.value : []))];
  };
}
