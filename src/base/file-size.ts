/** Rejects a user's file that is too large, before it is read. */

import { statSync } from "node:fs";
import { UserError } from "./errors.ts";
import { formatBytes } from "./streams.ts";

export function requireAtMost(path: string, limit: number, fix: string, shownAs = path): void {
  const { size } = statSync(path);
  if (size > limit)
    throw new UserError(
      `${shownAs} has ${formatBytes(size)}, over the limit of ${formatBytes(limit)}. ${fix}`,
    );
}
