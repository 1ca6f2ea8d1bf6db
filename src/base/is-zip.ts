/** Recognizes zip files. */

import { closeSync, openSync, readSync } from "node:fs";

/** Returns whether a file starts with a zip signature. A downloaded archive has no name to go by. */
export function isZip(path: string): boolean {
  const [file, start] = [openSync(path, "r"), Buffer.alloc(4)];
  try {
    readSync(file, start);
    return ["PK\x03\x04", "PK\x05\x06"].includes(start.toString("latin1"));
  } finally {
    closeSync(file);
  }
}
