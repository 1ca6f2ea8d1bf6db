/** Asks storagesvc whether it is up, and whether it has a Package's archives. */

import type { Package } from "../api/kinds.ts";
import { isStorageServiceUrl, storageClient } from "../api/protocol.ts";
import { signed } from "../auth/sign.ts";
import { textOf, type HttpRequest } from "../base/http-client.ts";
import { MINUTE, SECOND, withDeadline } from "../base/time.ts";
import type { Condition } from "../kube/conditions.ts";
import { namespaceOf } from "../kube/objects.ts";
import type { KeyedContext } from "../component/context.ts";

export type ArchiveAvailability = "present" | "missing" | "unknown";

const TIMEOUT_MS = 5 * SECOND;

/** Returns the status of a response from storagesvc, or `undefined` if there is no response in time. */
function statusOf(context: KeyedContext, request: HttpRequest): Promise<number | undefined> {
  return withDeadline(TIMEOUT_MS, request.signal, async (signal) => {
    const response = await storageClient(context)({ ...request, signal });
    await textOf(response);
    return response.status;
  }).catch(() => undefined);
}

export async function isStorageUp(context: KeyedContext, signal: AbortSignal): Promise<boolean> {
  return (await statusOf(context, { target: "/healthz", signal })) === 200;
}

/**
 * Returns whether storagesvc has the archive for the Package's tenant, or `undefined` if the archive is not
 * stored there.
 */
export async function checkArchive(
  pkg: Package,
  field: "source" | "deployment",
  context: KeyedContext,
  signal: AbortSignal,
): Promise<ArchiveAvailability | undefined> {
  const { keys, controlPlane } = context;
  const { literal, url: urlText = "" } = pkg.spec[field] ?? {};
  const url = literal ? null : URL.parse(urlText);
  if (!url || !isStorageServiceUrl(url, controlPlane)) return undefined;

  const namespace = namespaceOf(pkg);
  const signer = { key: keys?.("storagesvc", namespace)[0], namespace };
  const request = { method: "HEAD", target: url.pathname + url.search, signal };
  const status = await statusOf(context, signed(signer, request));
  if (status === 200) return "present";
  return status === 400 || status === 404 ? "missing" : "unknown";
}

/**
 * Returns when to check an archive again. Polling is needed, because nothing reports that a restore has
 * brought a file back or that the volume has lost one. The longer the state has lasted, the longer the
 * interval.
 */
export function recheckAfterMs(
  availability: ArchiveAvailability,
  { status, lastTransitionTime = "" }: Partial<Condition> = {},
): number {
  if (availability === "present") return 10 * MINUTE;
  const elapsedMs =
    (availability === "missing") === (status === "False") ? Date.now() - Date.parse(lastTransitionTime) : 0;
  return Math.min(Math.max(elapsedMs / 10 || 0, 2 * SECOND), 2 * MINUTE);
}
