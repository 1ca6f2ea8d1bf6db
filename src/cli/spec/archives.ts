/** Makes the archives that ArchiveUploadSpecs describe. */
import { createReadStream } from "node:fs";
import { cp, stat } from "node:fs/promises";
import { basename, join, relative, resolve } from "node:path";
import ignore from "ignore";
import type { Archive } from "../../api/kinds.ts";
import { sha256 } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import { zipFiles } from "../../base/zip.ts";
import { sha256Of } from "../../fetcher/upload.ts";
import { literalOf } from "../support/code.ts";
import { explain } from "../support/explain.ts";
import { matchesOf } from "../support/globs.ts";
import { ARCHIVE_SCHEME, type Findings, type Specs, type Upload } from "./model.ts";

export interface Packed {
  file: string;
  /** A large one has its checksum, and keeps its `archive://` URL until it has been uploaded. */
  archive: Archive;
}

export function rootOf({ dir }: Pick<Specs, "dir">, { rootdir }: Pick<Upload, "rootdir"> = {}): string {
  return rootdir ? resolve(rootdir) : resolve(dir, "..");
}

/** For each entry of `include`, what it matches. As in Fission, `*` matches hidden files, and a last `**` is a `*`. */
export function includedBy(specs: Specs, upload: Upload): Promise<string[][]> {
  const options = { cwd: rootOf(specs, upload), dot: true };
  return Promise.all(
    upload.include.map((pattern) => matchesOf(pattern.replace(/\*\*(\/\*)?$/, "*"), options)),
  );
}

export function keeperOf(specs: Specs, upload: Upload): (path: string, isFolder: boolean) => boolean {
  const excluded = ignore({ ignorecase: false }).add(
    upload.exclude?.map((pattern) => pattern.replace(/^\.\//, "/")) ?? [],
  );
  return (path, isFolder) => {
    const name = relative(rootOf(specs, upload), path).replace(/^(\.\.(\/|$))+/, "");
    return !name || !excluded.ignores(isFolder ? `${name}/` : name);
  };
}

/** With `tolerant`, files that are not there yet are only a warning: a later step of a pipeline may make them. */
export async function packAll(
  specs: Specs,
  scratch: string,
  findings: Findings,
  tolerant: boolean,
): Promise<Map<string, Packed>> {
  const packed = new Map<string, Packed>();
  for (const upload of specs.uploads) {
    const { source, name, include } = upload;
    try {
      const matches = await includedBy(specs, upload);
      const isEmpty = matches.flat().length === 0;
      include.forEach((pattern, i) => {
        const absent = `Nothing in ${rootOf(specs, upload)} matches ${pattern}.`;
        if (isEmpty && !tolerant) findings.mistake(source, ["include", i], absent);
        else if (matches[i]?.length === 0)
          findings.warn(source, ["include", i], isEmpty ? `${absent} It must be there for "apply".` : absent);
      });
      if (isEmpty) continue;
      const file = await fileOf(
        [...new Set(matches.flat())],
        upload.exclude && keeperOf(specs, upload),
        join(scratch, sha256(name)),
      );
      packed.set(name, {
        file,
        archive: (await literalOf(file)) ?? {
          type: "url",
          url: ARCHIVE_SCHEME + name,
          checksum: { type: "sha256", sum: await sha256Of(createReadStream(file)) },
        },
      });
    } catch (error) {
      findings.mistake(source, ["include"], explain(error));
    }
  }
  return packed;
}

/** One file is used as it is. Anything else is zipped, with each match at the top. */
async function fileOf(
  matches: string[],
  keeps: ReturnType<typeof keeperOf> | undefined,
  work: string,
): Promise<string> {
  const isKept = async (path: string) => !keeps || keeps(path, (await stat(path)).isDirectory());
  const paths = [];
  for (const path of matches) if (await isKept(path)) paths.push(path);
  const [only] = paths;
  if (!only) throw new UserError("exclude leaves nothing of it.");
  if (paths.length === 1 && (await stat(only)).isFile()) return only;

  const copy = async (path: string, i: number) => {
    const to = `${work}/${i}/${basename(path) === ".." ? "." : basename(path)}`;
    await cp(path, resolve(to), { recursive: true, dereference: true, filter: isKept });
    return to;
  };
  await zipFiles(keeps ? await Promise.all(paths.map(copy)) : paths, `${work}.zip`);
  return `${work}.zip`;
}
