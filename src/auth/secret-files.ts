/** Reads mounted Secrets, whose files the kubelet replaces while a process runs. */

import { readFileSync } from "node:fs";
import { ignoreMissing, UserError } from "../base/errors.ts";
import { SECOND } from "../base/time.ts";

const REREAD_MS = SECOND;

/**
 * Returns a function that gives the current value, read at most once a second. It throws `whenMissing` if the
 * files are missing at the start. If they disappear later, it keeps the last value, so that authentication
 * never turns off.
 */
export function watchMountedSecret<T>(read: () => T | undefined, whenMissing: string): () => T {
  const first = read();
  if (!first) throw new UserError(whenMissing);
  let value: T = first;
  let readAt = performance.now();
  return () => {
    if (performance.now() - readAt > REREAD_MS) {
      value = read() ?? value;
      readAt = performance.now();
    }
    return value;
  };
}

export function readNonEmpty(path: string): Buffer | undefined {
  try {
    const content = readFileSync(path);
    return content.length > 0 ? content : undefined;
  } catch (error) {
    return ignoreMissing(error);
  }
}
