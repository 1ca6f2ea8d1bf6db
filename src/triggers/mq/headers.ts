/** Converts between message headers, which can contain any bytes, and HTTP headers. */

import type { IncomingHttpHeaders } from "node:http";
import type { QueueTrigger } from "../../api/kinds.ts";
import { canonicalCase, HOP_BY_HOP } from "../../base/http-headers.ts";
import { KIB } from "../../base/streams.ts";
import type { Header } from "./worker/protocol.ts";

const NAME = /^[!#$%&'*+.^`|~\w-]+$/;
const VALUE = /^[\t -~\x80-\xff]*$/;

/**
 * The headers that a publisher must not set, because Cladding sets them. Some servers read `_` in a name as
 * `-`.
 */
const RESERVED_NAME = /^(host|expect|content.length|forwarded|x.forwarded.+|x.fission.+)$/;

/** Servers reject a request with 16 KiB of headers or 100 headers, and the router adds headers of its own. */
const HEADER_LIMITS = { bytes: 8 * KIB, names: 64 };

/**
 * Returns the request headers for a message. A header that is invalid in HTTP is dropped, or the message
 * could never be delivered.
 */
export function requestHeaders(original: Header[], spec: QueueTrigger["spec"]): Record<string, string> {
  const headers = new Map<string, string>();
  let bytesLeft = HEADER_LIMITS.bytes;
  for (const [anyCase, value] of original) {
    const [name, size] = [anyCase.toLowerCase(), anyCase.length + value.length + ": \r\n".length];
    if (!NAME.test(anyCase) || !VALUE.test(value) || HOP_BY_HOP.has(name) || RESERVED_NAME.test(name))
      continue;
    if (size > bytesLeft || headers.size === HEADER_LIMITS.names) continue;
    bytesLeft -= size;
    headers.set(name, headers.has(name) ? `${headers.get(name)}, ${value}` : value);
  }
  if (spec.contentType) headers.set("content-type", spec.contentType);
  headers.set("x-fission-mqtrigger-topic", spec.topic);
  headers.set("x-fission-mqtrigger-resptopic", spec.respTopic ?? "");
  headers.set("x-fission-mqtrigger-errortopic", spec.errorTopic ?? "");
  return Object.fromEntries(headers);
}

/** Returns the name of a spec field whose value is not valid in an HTTP header, if there is one. */
export function unsendableField(spec: QueueTrigger["spec"]): string | undefined {
  const fields = ["topic", "respTopic", "errorTopic", "contentType"] as const;
  return fields.find((field) => !VALUE.test(spec[field] ?? ""));
}

/**
 * Returns the message headers for a response. Brokers' header names are case sensitive, and Fission's users
 * expect `Content-Type`.
 */
export function replyHeaders(headers: IncomingHttpHeaders): Header[] {
  return Object.entries(headers).flatMap(([name, values = []]) =>
    HOP_BY_HOP.has(name) ? [] : [values].flat().map((value): Header => [canonicalCase(name), value]),
  );
}
