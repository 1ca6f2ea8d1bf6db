/** Predicts how the API server's proxy rewrites a request path. */

import { UserError } from "../../base/errors.ts";
import { splitTarget } from "../../base/http-server.ts";

/** The characters that Go does not escape in a path. */
const UNESCAPED = /[\w.~$&+,:;=@-]/;

/**
 * Returns a request target as the API server's proxy forwards it, which is what a signature must cover. The
 * proxy decodes the path, and escapes it again by Go's rules.
 */
export function asProxied(target: string): string {
  const { path, query } = splitTarget(target);
  if (/%2f|\/\//i.test(path))
    throw new UserError(
      "The API server's proxy would change a path that contains // or %2F. Set FISSION_ROUTER_INTERNAL_URL to reach the router directly.",
    );
  const escaped = path.replace(/%([\da-f]{2})|[^/]/gi, (found, hex?: string) => {
    const byte = hex ? parseInt(hex, 16) : found.charCodeAt(0);
    const character = String.fromCharCode(byte);
    return UNESCAPED.test(character) ? character : `%${byte.toString(16).toUpperCase().padStart(2, "0")}`;
  });
  return escaped + query;
}
