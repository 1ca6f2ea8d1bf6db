/** Selects a user's files and writes them to a zip archive. */

import { open } from "node:fs/promises";
import { basename, relative } from "node:path";
import { deflateRawSync } from "node:zlib";
import { getOrCreate } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import { formatBytes, KIB } from "../../base/streams.ts";
import { writeZip, zipEntries, type FoundFile, type ZipEntries, type ZipEntry } from "../../base/zip.ts";
import { MAX_DOWNLOAD_BYTES, UNPACK_LIMITS } from "../../fetcher/limits.ts";
import { requireArchiveSize, LARGE_FILES_HINT } from "./size-limit.ts";
import type { Match } from "./globs.ts";
import { Exclusions, IGNORE_FILE, type ExclusionReason } from "./exclusions.ts";
import { warnOnce } from "../output/terminal.ts";

export interface Selection {
  entries: ZipEntries;
  leftOut: Map<ExclusionReason, Set<string>>;
}

const MAX_SHOWN = 10;

interface SelectOptions {
  /** The files that this rejects are left out without a message. */
  isWanted?: (path: string, isFolder: boolean) => boolean;
  /** Whether the archive will be built. */
  isSource?: boolean;
}

/** Chooses the files to pack. Paths are relative to `root`. */
export async function select(
  matches: Match[],
  root: string,
  { isWanted = () => true, isSource = false }: SelectOptions = {},
): Promise<Selection> {
  const exclusions = new Exclusions(matches, root, isSource);
  const leftOut: Selection["leftOut"] = new Map();
  const inputs = matches.map((match) => ({
    path: match.path,
    keeps(found: FoundFile) {
      if (!isWanted(found.path, found.isFolder)) return false;
      if (basename(found.path) === IGNORE_FILE && found.path !== match.named) return false;
      const reason = exclusions.reasonFor(match, found);
      const shown = relative(".", found.path) + (found.isFolder ? "/" : "");
      if (reason) getOrCreate(leftOut, reason, () => new Set()).add(shown);
      return !reason;
    },
  }));
  // Symbolic links in `node_modules` stay links, because a copy would not find the files next to its target.
  // Other links become copies, which every fetcher can unpack.
  const entries = await zipEntries(inputs, (name) => name.split("/").includes("node_modules"));
  return { entries, leftOut };
}

/** Prints which files were left out, and throws if the archive would exceed the fetcher's limits. */
async function checkSelection({ entries, leftOut }: Selection): Promise<void> {
  for (const [reason, paths] of leftOut) {
    const more = paths.size > MAX_SHOWN ? ` and ${paths.size - MAX_SHOWN} more` : "";
    warnOnce(`Left out (${reason}): ${[...paths].slice(0, MAX_SHOWN).join(", ")}${more}`);
  }
  if (leftOut.has("credentials") || leftOut.has("links that lead outside"))
    warnOnce(
      `To include such a file, name it explicitly or add "!PATH" to ${IGNORE_FILE}. Anyone who can read the Package can then read the file.`,
    );
  if (entries.size === 0) throw new UserError("There is no file to pack. Name the code's files or folder.");

  const files = [...entries.values()];
  const bytes = files.reduce((sum, { size }) => sum + size, 0);
  const limitError = (cause: string) => {
    const { real, size } = files.reduce((a, b) => (b.size > a.size ? b : a));
    const largest = `The largest is ${relative(".", real)} (${formatBytes(size)}).`;
    return new UserError(`${cause} ${largest} List unneeded files in ${IGNORE_FILE}. ${LARGE_FILES_HINT}`);
  };
  if (files.length > UNPACK_LIMITS.entries)
    throw limitError(`There are ${files.length} files, over the limit of ${UNPACK_LIMITS.entries}.`);
  if (bytes > UNPACK_LIMITS.bytes)
    throw limitError(
      `The files total ${formatBytes(bytes)}, over the limit of ${formatBytes(UNPACK_LIMITS.bytes)}.`,
    );
  const zipped = bytes > MAX_DOWNLOAD_BYTES ? bytes * (await compressionRatio(files, bytes)) : 0;
  if (zipped > MAX_DOWNLOAD_BYTES * ESTIMATE_MARGIN)
    throw limitError(
      `The zip would be about ${formatBytes(zipped)}, over the limit of ${formatBytes(MAX_DOWNLOAD_BYTES)}.`,
    );
}

export async function zip(selection: Selection, destination: string): Promise<void> {
  await checkSelection(selection);
  await writeZip(selection.entries, destination);
  requireArchiveSize(destination, "The zip");
}

const [SAMPLES, SAMPLE_BYTES, ESTIMATE_MARGIN] = [256, 64 * KIB, 1.02];

/** Estimates the compression ratio from evenly spaced samples, because zipping gigabytes takes a minute. */
async function compressionRatio(files: ZipEntry[], bytes: number): Promise<number> {
  const [step, buffer] = [Math.ceil(bytes / SAMPLES), Buffer.alloc(SAMPLE_BYTES)];
  const ratios = [];
  let position = 0;
  for (const { real, size } of files) {
    for (; position < size; position += step) {
      const file = await open(real);
      const { bytesRead } = await file.read({ buffer, position }).finally(() => file.close());
      ratios.push(Math.min(deflateRawSync(buffer.subarray(0, bytesRead)).length / bytesRead, 1));
    }
    position -= size;
  }
  return ratios.reduce((sum, ratio) => sum + ratio) / ratios.length;
}
