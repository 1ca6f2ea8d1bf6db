import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { MIB } from "../base/streams.ts";

const COLLECT_EVERY_BYTES = 8 * MIB;

// Only a context made after this has `gc`, so the program's own globals stay as they are.
setFlagsFromString("--expose-gc");
const collect = runInNewContext("gc") as (options: { type: "minor" }) => void;

let uncollected = 0;

/**
 * Call it for each chunk of a transfer. Node allocates every chunk anew, and V8 lets tens of MiB of spent ones lie
 * before it looks, so we ask for a collection of the young generation sooner.
 */
export function hintGc({ length }: Buffer): void {
  uncollected += length;
  if (uncollected < COLLECT_EVERY_BYTES) return;
  uncollected = 0;
  collect({ type: "minor" });
}
