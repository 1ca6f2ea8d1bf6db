/** Turns the errors of the broker clients into messages for a trigger's condition. */

import { messageOf } from "../../../base/errors.ts";

const CONNECTION_CLOSED =
  "The broker closes the connection. If it is up, check tls, sasl and the client certificate.";

/**
 * Returns the messages of the three innermost causes. The clients wrap errors in outer ones that say little.
 */
export function describeError(error: unknown): string {
  const text = [...new Set(chainOf(error).slice(-3))].map((each) => each.replace(/\.?$/, ".")).join(" ");
  return text === "Connection closed." ? CONNECTION_CLOSED : text;
}

function chainOf(error: unknown): string[] {
  if (!(error instanceof Error)) return [String(error)];
  const inner: unknown = error instanceof AggregateError ? error.errors[0] : error.cause;
  if (!inner) return [messageOf(error)];
  return [...(error instanceof AggregateError ? [] : [messageOf(error)]), ...chainOf(inner)];
}
