/** V8 settings that trade speed for memory. */

import { setFlagsFromString } from "node:v8";

/**
 * Makes V8 keep its heap small, collect garbage more often, and compile only hot code. A process that is
 * mostly idle calls this before it does any work.
 */
export function optimizeForMemory(): void {
  setFlagsFromString("--optimize-for-size");
  setFlagsFromString("--no-sparkplug");
}
