import { setFlagsFromString } from "node:v8";

/**
 * For a process that mostly waits: V8 keeps its heap small, collects more often, and makes machine code only of what is
 * hot. Call it before any work.
 */
export function optimizeForMemory(): void {
  setFlagsFromString("--optimize-for-size");
  setFlagsFromString("--no-sparkplug");
}
