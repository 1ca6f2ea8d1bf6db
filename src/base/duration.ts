/** Parses durations in Go's syntax, which Fission's resources and flags use. */

import { DAY } from "./time.ts";

const UNIT_MS: Record<string, number> = {
  ns: 1e-6,
  us: 1e-3,
  µs: 1e-3,
  μs: 1e-3,
  ms: 1,
  s: 1e3,
  m: 6e4,
  h: 36e5,
};

/** Go's maximum duration, about 292 years. A much longer one would overflow a `Date`. */
const MAX_MS = 2 ** 63 / 1e6;

/** The flag `y` stops matching at the first invalid part. Without it, a long run of digits would take quadratic time. */
const PART = /(\d+(?:\.\d*)?|\.\d+)(ns|[u\u00b5\u03bcm]s|s|m|h)/gy;

/**
 * Returns the milliseconds in a duration such as `90s` or `1h30m`, or `undefined` if it is invalid or
 * negative.
 */
export function parseDuration(text: string): number | undefined {
  if (text === "0") return 0;
  const unsigned = text.replace(/^\+/, "");
  const parts = [...unsigned.matchAll(PART)];
  if (parts.length === 0 || parts.map(([part]) => part).join("") !== unsigned) return undefined;
  const ms = parts.reduce((sum, [, amount, unit = ""]) => sum + Number(amount) * (UNIT_MS[unit] ?? 0), 0);
  return ms <= MAX_MS ? ms : undefined;
}

/** Like `parseDuration`, but the duration may begin with days, as in `30d` or `1d12h`. */
export function parseLongDuration(text: string): number | undefined {
  const [, days, rest] = /^(\d{1,5})d(.*)$/.exec(text) ?? [];
  if (days === undefined) return parseDuration(text);
  const ms = parseDuration(rest || "0");
  return ms === undefined ? undefined : Number(days) * DAY + ms;
}
