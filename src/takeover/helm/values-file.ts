/** Reads a Helm values file as Helm does. */

import { readFile } from "node:fs/promises";
import { LineCounter, parseAllDocuments } from "yaml";
import { isRecord } from "../../base/data.ts";
import { messageOf, UserError } from "../../base/errors.ts";
import { MIB } from "../../base/streams.ts";
import { decodeText } from "../../base/decode-text.ts";
import { requireAtMost } from "../../base/file-size.ts";

/** Returns the values of each YAML document in the file. */
export async function readValues(path: string): Promise<unknown[]> {
  try {
    requireAtMost(path, 32 * MIB, "Give a file of Helm values.", "it");
    const lineCounter = new LineCounter();
    // Helm reads YAML 1.1, in which `no` is false. An error must not quote a line, because the line may hold
    // a key.
    const options = { version: "1.1", uniqueKeys: false, prettyErrors: false, lineCounter } as const;
    const text = decodeText(await readFile(path)).replace(/\r\n?/g, "\n");
    // YAML treats a no-break space as a letter, so the key and value would silently become one string.
    const noBreakSpaceLine = text.split("\n").findIndex((line) => /^ *([\w.-]+:)?\u00A0/.test(line));
    if (noBreakSpaceLine >= 0)
      throw new Error(`line ${noBreakSpaceLine + 1} has a no-break space. Type a plain one.`);
    return parseAllDocuments(text, options).map((document) => {
      const [error] = document.errors;
      if (error)
        throw new Error(`line ${lineCounter.linePos(error.pos[0]).line} is not valid YAML (${error.code})`);
      const values: unknown = document.toJS();
      if (values === null || isRecord(values)) return values;
      throw new Error("it is not a mapping");
    });
  } catch (error) {
    throw new UserError(`Cannot read the values in ${path}: ${messageOf(error)}`);
  }
}
