/** Creates Python sources that can be built without a package index. */

import { join } from "node:path";
import { zipFiles } from "../../src/base/zip.ts";
import type { Scratch } from "./commands.ts";

/** Writes a wheel into `folder`, and returns its name. The wheel's module `word` has the constant `WORD`. */
export async function writeWheel(files: Scratch, folder: string, word: string, version = "1.0") {
  const [info, wheel] = [`wheel/word-${version}.dist-info`, `word-${version}-py3-none-any.whl`];
  files.file(`${info}/METADATA`, `Metadata-Version: 2.1\nName: word\nVersion: ${version}\n`);
  files.file(`${info}/WHEEL`, "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
  files.file(`${info}/RECORD`, `word.py,,\nword-${version}.dist-info/RECORD,,\n`);
  await zipFiles(
    [files.file("wheel/word.py", `WORD = ${JSON.stringify(word)}\n`), join(files.dir, info)],
    files.file(join(folder, wheel), ""),
  );
  return wheel;
}

/** Writes a requirements.txt and the wheel that it names into `folder`. */
export async function requireWord(files: Scratch, folder: string, word: string): Promise<void> {
  files.file(`${folder}/requirements.txt`, `--no-index\n./${await writeWheel(files, folder, word)}\n`);
}
