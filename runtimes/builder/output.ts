/** Splits a build's output into lines. */

import type { Readable } from "node:stream";
import { KIB } from "../../src/base/streams.ts";

const MAX_LINE_LENGTH = 16 * KIB;

/**
 * Calls `onLine` for each line. A very long line is split, so that one build cannot exhaust the builder's
 * memory.
 */
export function eachLine(output: Readable, onLine: (line: string) => void): void {
  let rest = "";
  const flush = () => {
    if (rest) onLine(rest.replace(/\r$/, ""));
    rest = "";
  };
  output.setEncoding("utf8").once("close", flush);
  output.on("data", (text: string) => {
    const lines = (rest + text).split(/\r?\n|\r(?!$)/);
    rest = lines.pop() ?? "";
    for (const line of lines) onLine(line);
    if (rest.length > MAX_LINE_LENGTH) flush();
  });
}
