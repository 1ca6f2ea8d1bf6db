/**
 * Triggers garbage collections while an archive is streamed. Without them, a 1 GiB transfer through S3 needed
 * about twice as much extra memory (see `npm run bench -- archive`).
 */

import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { MIB } from "../base/streams.ts";

const COLLECT_EVERY_BYTES = 8 * MIB;

// Only contexts created after this call have `gc`, so the program's own globals do not change.
setFlagsFromString("--expose-gc");
const collect = runInNewContext("gc") as (options: { type: "minor" }) => void;

let uncollected = 0;

/**
 * Call this for each chunk of a transfer. Node allocates a new buffer for every chunk, and V8 lets tens of
 * MiB of them pile up before it collects, so this requests a collection of the young generation earlier.
 */
export function hintGc({ length }: Buffer): void {
  uncollected += length;
  if (uncollected < COLLECT_EVERY_BYTES) return;
  uncollected = 0;
  collect({ type: "minor" });
}
