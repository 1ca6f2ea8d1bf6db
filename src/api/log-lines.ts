/** Parses and filters the lines of a pod's log. The state store and `clad fn log` must select the same ones. */

import { stripVTControlCharacters } from "node:util";
import { hasRequestId } from "./request-log.ts";

export interface LogLine {
  /** In UTC, with nanoseconds, so that times sort as text. */
  time: string;
  text: string;
}

export interface LogFilter {
  /** In milliseconds since 1970. */
  since?: number;
  requestId?: string;
  /** Text that the line must contain. */
  grep?: string;
}

/** Returns `undefined` for a line with no time before it, which is a message of the kubelet itself. */
export function parseLogLine(line: string): LogLine | undefined {
  const [stamp, seconds = "", fraction = "", zone] =
    /^([\d-]{10}T[\d:]{8})\.?(\d{0,9})(Z|[+-][\d:]{5}) ?/.exec(line) ?? [];
  const ms = Date.parse(seconds + (zone ?? ""));
  if (!stamp || Number.isNaN(ms)) return undefined;
  const utc = zone === "Z" ? seconds : new Date(ms).toISOString().slice(0, 19);
  return {
    time: `${utc}.${fraction.padEnd(9, "0")}Z`,
    text: stripVTControlCharacters(line.slice(stamp.length)).trimEnd(),
  };
}

export function passes({ time, text }: LogLine, { since, requestId, grep }: LogFilter): boolean {
  return (
    (grep === undefined || text.includes(grep)) &&
    (requestId === undefined || hasRequestId(text, requestId)) &&
    (since === undefined || Date.parse(time) >= since)
  );
}
