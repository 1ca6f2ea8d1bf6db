/** Asks storagesvc whether it is up, and whether it has a Package's archives. */

import type { Package } from "../api/kinds.ts";
import { isStorageServiceUrl, storageClient } from "../api/protocol.ts";
import { signed } from "../auth/sign.ts";
import { isSuccess, textOf } from "../base/http-client.ts";
import { MINUTE, SECOND, withDeadline } from "../base/time.ts";
import type { Condition } from "../kube/conditions.ts";
import { namespaceOf } from "../kube/objects.ts";
import type { KeyedContext } from "../component/context.ts";

export type ArchiveAvailability = "present" | "missing" | "unknown";

const TIMEOUT_MS = 5 * SECOND;

export function isStorageUp(context: KeyedContext, signal: AbortSignal): Promise<boolean> {
  return withDeadline(TIMEOUT_MS, signal, async (signal) => {
    const response = await storageClient(context)({ target: "/healthz", signal });
    await textOf(response);
    return isSuccess(response);
  }).catch(() => false);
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
  return withDeadline<ArchiveAvailability>(TIMEOUT_MS, signal, async (signal) => {
    const response = await storageClient(context)(
      signed(signer, { method: "HEAD", target: url.pathname + url.search, signal }),
    );
    response.body.resume();
    if (isSuccess(response)) return "present";
    return [400, 404].includes(response.status) ? "missing" : "unknown";
  }).catch((): ArchiveAvailability => "unknown");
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
