/** Structured logging, as one JSON object per line. */

import { messageOf } from "./errors.ts";

export type Fields = Record<string, unknown>;

export interface Logger {
  info(message: string, fields?: Fields): void;
  warn(message: string, fields?: Fields): void;
  error(message: string, fields?: Fields): void;
  with(fields: Fields): Logger;
}

/**
 * Returns a logger that writes JSON lines. No library is used, because the fetcher in every function pod
 * includes this.
 */
export function jsonLogger(write: (line: string) => void, context: Fields = {}): Logger {
  const at = (level: string) => (message: string, fields?: Fields) => {
    const entry = { time: new Date().toISOString(), level, message, ...context, ...fields };
    write(
      JSON.stringify(entry, (_, value: unknown) => (value instanceof Error ? messageOf(value) : value)) +
        "\n",
    );
  };
  return {
    info: at("info"),
    warn: at("warn"),
    error: at("error"),
    with: (fields) => jsonLogger(write, { ...context, ...fields }),
  };
}

/**
 * Returns a function that logs at most one warning per `subject` in `everyMs`, for events that can be very
 * frequent.
 */
export function throttled(log: Logger, everyMs: number) {
  const recent = new Set<string>();
  return (subject: string, message: string, fields: Fields): void => {
    if (recent.has(subject)) return;
    recent.add(subject);
    setTimeout(() => recent.delete(subject), everyMs).unref();
    log.warn(message, fields);
  };
}

export const stdoutLogger = jsonLogger((line) => process.stdout.write(line));
export const silentLogger = jsonLogger(() => undefined);
