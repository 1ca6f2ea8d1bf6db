/**
 * Detects source files saved as UTF-16, which Windows PowerShell's `>` and Notepad's "Unicode" produce. No
 * shell, Node.js or Python can run them.
 */

import { open, readdir, stat } from "node:fs/promises";
import { join, relative } from "node:path";

const SOURCE_FILE = /\.([cm]?[jt]s|json|py|sh)$/;
const SKIPPED_FOLDERS = /^(\.|node_modules$)/;
const MAX_ENTRIES = 2000;

export function hasUtf16Mark(start: Buffer): boolean {
  return ["fffe", "feff"].includes(start.toString("hex", 0, 2));
}

export function utf16Advice(name: string): string {
  return `${name} is saved as UTF-16. Save it as UTF-8.`;
}

/**
 * Returns a message that names the UTF-16 source files in `code`, a file or a folder that has failed to load.
 */
export async function adviceOnEncoding(code: string): Promise<string | undefined> {
  if (!(await stat(code)).isDirectory()) return (await isUtf16(code)) ? utf16Advice("The file") : undefined;
  const [folders, found] = [[code], [] as string[]];
  let seen = 0;
  for (const folder of folders)
    for (const entry of await readdir(folder, { withFileTypes: true })) {
      if (++seen > MAX_ENTRIES) break;
      const path = join(folder, entry.name);
      if (entry.isDirectory() && !SKIPPED_FOLDERS.test(entry.name)) folders.push(path);
      else if (entry.isFile() && SOURCE_FILE.test(entry.name) && (await isUtf16(path)))
        found.push(relative(code, path));
    }
  return found.slice(0, 5).map(utf16Advice).join(" ") || undefined;
}

async function isUtf16(path: string): Promise<boolean> {
  const file = await open(path);
  try {
    return hasUtf16Mark((await file.read(Buffer.alloc(2))).buffer);
  } finally {
    await file.close();
  }
}
