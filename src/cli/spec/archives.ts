/** Builds the archives that ArchiveUploadSpecs describe. */

import { createReadStream } from "node:fs";
import { stat, writeFile } from "node:fs/promises";
import { basename, join, relative, resolve } from "node:path";
import ignore from "ignore";
import { Environments, Packages, type Archive, type Environment } from "../../api/kinds.ts";
import { sha256 } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import { sha256Of } from "../../fetcher/upload.ts";
import { namespaceOf, refOf } from "../../kube/objects.ts";
import { checkArchive } from "../archive/checks.ts";
import { bundleFile, canBeBundled, filesOfCode, prepareFile } from "../archive/code-file.ts";
import { literalOf } from "../archive/code.ts";
import { formatError } from "../framework/format-error.ts";
import { matchesOf, type Match } from "../archive/globs.ts";
import { IGNORE_FILE } from "../archive/exclusions.ts";
import { select, zip, type Selection } from "../archive/zip.ts";
import { ARCHIVE_SCHEME, entriesOf, type Diagnostics, type Specs, type UploadSpec } from "./model.ts";
import { ARCHIVE_PARTS, uploadNameOf } from "./references.ts";

export interface PackedArchive {
  file: string;
  /**
   * A small archive is a literal. A large one has a checksum, and keeps its `archive://` URL until it is
   * uploaded.
   */
  archive: Archive;
}

export function rootOf({ dir }: Pick<Specs, "dir">, { rootdir }: Pick<UploadSpec, "rootdir"> = {}): string {
  return rootdir ? resolve(rootdir) : resolve(dir, "..");
}

/**
 * Returns the matches of each `include` pattern. As in Fission, `*` matches hidden files, and a final `**`
 * means `*`.
 */
export function includedBy(specs: Specs, upload: UploadSpec): Promise<Match[][]> {
  const options = { cwd: rootOf(specs, upload), dot: true };
  return Promise.all(
    upload.include.map((pattern) => matchesOf(pattern.replace(/\*\*(\/\*)?$/, "*"), options)),
  );
}

function fileFilterOf(specs: Specs, upload: UploadSpec): (path: string, isFolder: boolean) => boolean {
  const excluded = ignore({ ignorecase: false }).add(
    upload.exclude?.map((pattern) => pattern.replace(/^\.\//, "/")) ?? [],
  );
  return (path, isFolder) => {
    const name = relative(rootOf(specs, upload), path).replace(/^(\.\.(\/|$))+/, "");
    return !name || !excluded.ignores(isFolder ? `${name}/` : name);
  };
}

function isSource(specs: Specs, { name }: UploadSpec): boolean {
  return entriesOf(specs, Packages).some(({ object }) => uploadNameOf(object.spec.source) === name);
}

export function selectionOf(specs: Specs, upload: UploadSpec, matches: Match[]): Promise<Selection> {
  return select(matches, rootOf(specs, upload), {
    isWanted: fileFilterOf(specs, upload),
    isSource: isSource(specs, upload),
  });
}

/** Returns the paths to watch for changes of an archive. For a bundle, some may be folders or not exist. */
export async function filesOfUpload(specs: Specs, upload: UploadSpec): Promise<string[]> {
  const matches = (await includedBy(specs, upload)).flat();
  if (upload.bundle) return matches[0] ? filesOfCode(matches[0].path) : [];
  const { entries } = await selectionOf(specs, upload, matches);
  return [...entries.values()].map(({ real }) => real);
}

/**
 * Builds all archives, and returns them by name. With `allowMissing`, missing files are only a warning,
 * because a later step of a pipeline may create them.
 */
export async function packAll(
  specs: Specs,
  scratch: string,
  diagnostics: Diagnostics,
  allowMissing: boolean,
): Promise<Map<string, PackedArchive>> {
  const packed = new Map<string, PackedArchive>();
  for (const upload of specs.uploads) {
    const { source, name, include } = upload;
    try {
      const matches = await includedBy(specs, upload);
      const isEmpty = matches.flat().length === 0;
      include.forEach((pattern, i) => {
        const message = `Nothing in ${rootOf(specs, upload)} matches ${pattern}.`;
        if (isEmpty && !allowMissing) diagnostics.error(source, ["include", i], message);
        else if (matches[i]?.length === 0)
          diagnostics.warn(
            source,
            ["include", i],
            isEmpty ? `${message} The files must exist when you run "clad spec apply".` : message,
          );
      });
      if (isEmpty) continue;
      const build = upload.bundle ? buildBundle : buildArchive;
      const file = await build(specs, upload, matches.flat(), join(scratch, sha256(name)));
      packed.set(name, {
        file,
        archive: (await literalOf(file)) ?? {
          type: "url",
          url: ARCHIVE_SCHEME + name,
          checksum: { type: "sha256", sum: await sha256Of(createReadStream(file)) },
        },
      });
    } catch (error) {
      diagnostics.error(source, ["include"], formatError(error));
    }
  }
  return packed;
}

/** Returns the Environment of the first Package that uses an archive, if the specs have it. */
function environmentOf(specs: Specs, { name }: UploadSpec): Environment | undefined {
  const pkg = entriesOf(specs, Packages).find(({ object }) =>
    ARCHIVE_PARTS.some((part) => uploadNameOf(object.spec[part]) === name),
  )?.object;
  return entriesOf(specs, Environments).find(
    ({ object }) =>
      refOf(object).name === pkg?.spec.environment.name && namespaceOf(object) === namespaceOf(pkg),
  )?.object;
}

async function buildBundle(
  specs: Specs,
  upload: UploadSpec,
  matches: Match[],
  destination: string,
): Promise<string> {
  const [entry, other] = matches;
  if (!entry || other || upload.include.length > 1 || !canBeBundled(entry.path))
    throw new UserError(
      'With "bundle: true", include exactly one JavaScript or TypeScript file. Its imports are found from there.',
    );
  await writeFile(destination, await bundleFile(entry.path, environmentOf(specs, upload)));
  return destination;
}

/**
 * Returns the path of the archive. A single file is used unchanged. Anything else is zipped, with each match
 * at the top level. A match such as `.env` counts as a second file although the zip omits it, because an
 * entry point that names a file needs a zip.
 */
async function buildArchive(
  specs: Specs,
  upload: UploadSpec,
  matches: Match[],
  destination: string,
): Promise<string> {
  const [keeps, selection] = [fileFilterOf(specs, upload), await selectionOf(specs, upload, matches)];
  const paths = new Set<string>();
  for (const { path } of matches)
    if (![".git", IGNORE_FILE].includes(basename(path)) && keeps(path, (await stat(path)).isDirectory()))
      paths.add(path);
  const [only] = paths;
  if (!only) throw new UserError("The exclude patterns match every included file.");
  const env = environmentOf(specs, upload);
  if (paths.size === 1 && selection.entries.size === 1 && (await stat(only)).isFile()) {
    const { text } = isSource(specs, upload) ? {} : await prepareFile(only, env, false);
    if (text === undefined) return only;
    await writeFile(destination, text);
  } else {
    await checkArchive(selection.entries, env);
    await zip(selection, destination);
  }
  return destination;
}
