/**
 * Resolves the paths of a pod's volumes, which the embedded cluster cannot always mount at their real paths.
 */

import { join } from "node:path";

/** The env variable that names the folder to use in place of `/`. */
export const POD_ROOT_VARIABLE = "CLADDING_POD_ROOT";

export function mountedPath(path: string): string {
  return join(process.env[POD_ROOT_VARIABLE] ?? "/", path);
}
