/** Creates Python sources that can be built without a package index. */

import { join } from "node:path";
import { zipFiles } from "../../src/base/zip.ts";
import type { Scratch } from "./commands.ts";

/** Writes a requirements.txt and a wheel into `folder`. The wheel's module `word` has the constant `WORD`. */
export async function requireWord(files: Scratch, folder: string, word: string): Promise<void> {
  const [info, wheel] = ["wheel/word-1.0.dist-info", "word-1.0-py3-none-any.whl"];
  files.file(`${info}/METADATA`, "Metadata-Version: 2.1\nName: word\nVersion: 1.0\n");
  files.file(`${info}/WHEEL`, "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
  files.file(`${info}/RECORD`, "");
  files.file(`${folder}/requirements.txt`, `--no-index\n./${wheel}\n`);
  await zipFiles(
    [files.file("wheel/word.py", `WORD = ${JSON.stringify(word)}\n`), join(files.dir, info)],
    join(files.dir, folder, wheel),
  );
}
