/** Copies a worker's output to the container's log, in whole lines that have the worker's name. */

import type { Readable, Writable } from "node:stream";
import { withWorkerName } from "../../src/api/worker-protocol.ts";

/** A line that has reached this length is written without waiting for its end. */
const MAX_PARTIAL_LINE_BYTES = 64 * 1024;

/** The output is handled as Latin-1 text, which keeps every byte. `nameOf` returns nothing for a spare worker. */
export function copyOutput(from: Readable, to: Writable, nameOf: () => string | undefined): void {
  let partial = "";
  const write = (lines: string[]) => {
    const name = nameOf();
    const text = lines.map((line) => `${name ? withWorkerName(line, name) : line}\n`).join("");
    if (text) to.write(text, "latin1");
  };
  from.setEncoding("latin1").on("error", () => undefined);
  from.on("data", (text: string) => {
    const lines = (partial + text).split("\n");
    partial = (lines.at(-1) ?? "").length < MAX_PARTIAL_LINE_BYTES ? (lines.pop() ?? "") : "";
    write(lines);
  });
  from.once("close", () => write(partial ? [partial] : []));
}
