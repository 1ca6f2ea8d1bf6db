/** Names the kind of a value, for checks and for messages that must contain no user data. */

import { Readable } from "node:stream";

/**
 * Returns a value's class name. `instanceof` is avoided, because using `Headers` or `Response` loads all of
 * `fetch`.
 */
export function tagOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

export function kindOf(value: unknown): string {
  if (value === undefined || value === null) return String(value);
  const tag = value instanceof Readable ? "stream" : tagOf(value);
  const name = /^(Object|Array|String|Number|Boolean|Function)$/.test(tag) ? tag.toLowerCase() : tag;
  return `${/^[aeio]/i.test(name) ? "an" : "a"} ${name}`;
}
