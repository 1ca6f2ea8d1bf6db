import { setFlagsFromString } from "node:v8";

/** For a process that mostly waits: V8 keeps its heap small, and collects more often. Call it before any work. */
export function favourMemory(): void {
  setFlagsFromString("--optimize-for-size");
}
