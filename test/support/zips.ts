/** Builds zip files for tests. */

import { ZipFile } from "yazl";
import { readLimited } from "../../src/base/streams.ts";

export type ZipContent = string | Buffer | { link: string };

/** Returns a zip with exactly these entries, in this order. */
export function zipOf(entries: Record<string, ZipContent> | [string, ZipContent][]): Promise<Buffer> {
  const zip = new ZipFile();
  for (const [name, content] of Array.isArray(entries) ? entries : Object.entries(entries)) {
    if (typeof content === "string" || Buffer.isBuffer(content)) zip.addBuffer(Buffer.from(content), name);
    else zip.addBuffer(Buffer.from(content.link), name, { mode: 0o120777 });
  }
  zip.end();
  return readLimited(zip.outputStream as AsyncIterable<Buffer>);
}

/** Returns a zip of a folder as macOS Finder's "Compress" writes it. */
export function finderZipOf(folder: string, entries: Record<string, ZipContent>): Promise<Buffer> {
  return zipOf([
    [`${folder}/.DS_Store`, "\0"],
    [`__MACOSX/._${folder}`, "\0"],
    ...Object.entries(entries).flatMap(([name, content]): [string, ZipContent][] => [
      [`${folder}/${name}`, content],
      [`__MACOSX/${folder}/${name.replace(/[^/]+$/, "._$&")}`, "\0"],
    ]),
  ]);
}

export const utf16 = (text: string) => Buffer.from(`\uFEFF${text}`, "utf16le");
