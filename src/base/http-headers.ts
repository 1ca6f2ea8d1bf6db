/** HTTP header names that proxies treat specially. */

/** The headers that apply to one connection only. A proxy does not forward them. */
export const HOP_BY_HOP = new Set([
  "connection",
  "keep-alive",
  "proxy-authenticate",
  "proxy-authorization",
  "proxy-connection",
  "te",
  "trailer",
  "transfer-encoding",
  "upgrade",
]);

/** Returns a header name as Go writes it, such as `Content-Type`. */
export function canonicalCase(name: string): string {
  return name.toLowerCase().replace(/(^|-)[a-z]/g, (start) => start.toUpperCase());
}
