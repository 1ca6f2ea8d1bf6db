import { UserError } from "../../base/errors.ts";
import { splitTarget } from "../../base/http-server.ts";

/** The characters that Go leaves as they are in a path. */
const LEFT_ALONE = /[\w.~$&+,:;=@-]/;

/**
 * The target as the API server's proxy passes it on, which is what a signature must cover. The proxy decodes the path
 * and escapes it in its own way.
 */
export function asProxied(target: string): string {
  const { path, query } = splitTarget(target);
  if (/%2f|\/\//i.test(path))
    throw new UserError(
      "The API server's proxy would change a path with // or %2F. Give the router's own address in FISSION_ROUTER_INTERNAL_URL.",
    );
  const escaped = path.replace(/%([\da-f]{2})|[^/]/gi, (found, hex?: string) => {
    const byte = hex ? parseInt(hex, 16) : found.charCodeAt(0);
    const character = String.fromCharCode(byte);
    return LEFT_ALONE.test(character) ? character : `%${byte.toString(16).toUpperCase().padStart(2, "0")}`;
  });
  return escaped + query;
}
