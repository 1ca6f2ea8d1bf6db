import { readFileSync } from "node:fs";
import { ignoreMissing, UserError } from "../base/errors.ts";
import { SECOND } from "../base/time.ts";

const REREAD_MS = SECOND;

/**
 * Follows a Secret's files as the kubelet replaces them. It throws `whenMissing` if they are not there at first, and
 * keeps the last value if they vanish later: we never fall open.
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
