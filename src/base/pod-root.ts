import { join } from "node:path";

/** Names the folder that stands for `/` when a pod's volumes could not be mounted at their real paths. */
export const POD_ROOT_VARIABLE = "CLADDING_POD_ROOT";

export function mountedPath(path: string): string {
  return join(process.env[POD_ROOT_VARIABLE] ?? "/", path);
}
