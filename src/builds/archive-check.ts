import type { Package } from "../api/kinds.ts";
import { isStorageServiceUrl, storageClient } from "../api/protocol.ts";
import { signed } from "../auth/sign.ts";
import { isSuccess, textOf } from "../base/http-client.ts";
import { MINUTE, SECOND, withDeadline } from "../base/time.ts";
import type { Condition } from "../kube/conditions.ts";
import { namespaceOf } from "../kube/objects.ts";
import type { KeyedContext } from "../component/context.ts";

export type Presence = "present" | "missing" | "unknown";

const PATIENCE_MS = 5 * SECOND;

export function isStorageUp(context: KeyedContext, signal: AbortSignal): Promise<boolean> {
  return withDeadline(PATIENCE_MS, signal, async (signal) => {
    const answer = await storageClient(context)({ target: "/healthz", signal });
    await textOf(answer);
    return isSuccess(answer);
  }).catch(() => false);
}

/** Whether storage has a Package's archive for its tenant. `undefined` for one that is kept elsewhere. */
export async function presenceOf(
  pkg: Package,
  which: "source" | "deployment",
  context: KeyedContext,
  signal: AbortSignal,
): Promise<Presence | undefined> {
  const { keys, controlPlane } = context;
  const { literal, url: given = "" } = pkg.spec[which] ?? {};
  const url = literal ? null : URL.parse(given);
  if (!url || !isStorageServiceUrl(url, controlPlane)) return undefined;

  const namespace = namespaceOf(pkg);
  const signer = { key: keys?.("storagesvc", namespace)[0], namespace };
  return withDeadline<Presence>(PATIENCE_MS, signal, async (signal) => {
    const answer = await storageClient(context)(
      signed(signer, { method: "HEAD", target: url.pathname + url.search, signal }),
    );
    answer.body.resume();
    if (isSuccess(answer)) return "present";
    return [400, 404].includes(answer.status) ? "missing" : "unknown";
  }).catch((): Presence => "unknown");
}

/** Storage tells nobody when a restore puts a file back, or when its volume loses one. We ask less as time goes on. */
export function askAgainMs(
  presence: Presence,
  { status, lastTransitionTime = "" }: Partial<Condition> = {},
): number {
  if (presence === "present") return 10 * MINUTE;
  const lastedMs =
    (presence === "missing") === (status === "False") ? Date.now() - Date.parse(lastTransitionTime) : 0;
  return Math.min(Math.max(lastedMs / 10 || 0, 2 * SECOND), 2 * MINUTE);
}
