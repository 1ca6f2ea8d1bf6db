/** Shows the progress of a transfer or of a cluster's start. */

import { formatBytes } from "../../base/streams.ts";
import type { Progress } from "../../local/progress.ts";

/**
 * Returns a reporter that redraws one line on a terminal. Elsewhere it writes a line for each quarter of a
 * transfer.
 */
export function terminalProgress(
  out: { isTTY?: boolean; write(text: string): unknown } = process.stderr,
): Progress {
  let shown = -1;
  const clear = out.isTTY ? "\r\x1b[K" : "";
  return {
    step(text) {
      shown = -1;
      out.write(`${clear}${text}\n`);
    },
    bytes(received, total) {
      const mark = total
        ? Math.floor((received / total) * (out.isTTY ? 100 : 4))
        : Math.floor(received / 2 ** 24);
      if (mark === shown) return;
      shown = mark;
      const share = total ? ` of ${formatBytes(total)} (${Math.floor((100 * received) / total)}%)` : "";
      out.write(`${clear}  ${formatBytes(received)}${share}${out.isTTY && received !== total ? "" : "\n"}`);
    },
  };
}
