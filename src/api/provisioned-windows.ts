/** Parses the windows of `provisionedConcurrency`, and says when each is open. The CLI and the executor use this. */

import { parseDuration } from "../base/duration.ts";
import { UserError } from "../base/errors.ts";
import { MINUTE, SECOND } from "../base/time.ts";
import { parseSchedule } from "./cron/schedule.ts";
import type { Fn } from "./kinds.ts";

export type ProvisionedConcurrency = NonNullable<Fn["spec"]["provisionedConcurrency"]>;
export type ProvisionedWindow = NonNullable<ProvisionedConcurrency["windows"]>[number];

export interface WindowState {
  isOpen: boolean;
  /** The state stays the same until at least this time, in milliseconds since 1970. */
  until: number;
}

const MAX_HOURS = 366 * 24;

/** Returns the function that gives a window's state at a time. Throws a `UserError` if the window is invalid. */
export function parseWindow({
  start,
  duration,
}: Pick<ProvisionedWindow, "start" | "duration">): (now: number) => WindowState {
  const durationMs = parseDuration(duration) ?? 0;
  if (durationMs < SECOND || durationMs > MAX_HOURS * 60 * MINUTE)
    throw new UserError(
      `"${duration}" is not a valid duration. Give 1s to ${MAX_HOURS}h, written like 45m, 8h or 1h30m.`,
    );
  // `@every` counts from 1970, so that the times stay the same after a restart or a restore.
  const tickAfter = parseSchedule(start, 0);
  return (now) => {
    // Only the first tick that could still be open is needed, however many ticks the duration covers.
    const tick = tickAfter(now - durationMs);
    return tick <= now ? { isOpen: true, until: tick + durationMs } : { isOpen: false, until: tick };
  };
}
