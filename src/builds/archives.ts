import type { Package } from "../api/kinds.ts";
import { Port } from "../api/names.ts";
import { isOurStorage, STORAGE_SERVICE } from "../api/protocol.ts";
import { signed } from "../auth/sign.ts";
import { endpoint, isSuccess } from "../base/http-client.ts";
import { SECOND, withDeadline } from "../base/time.ts";
import { namespaceOf } from "../kube/objects.ts";
import type { KeyedContext } from "../tenancy/component.ts";

export type Presence = "present" | "missing" | "unknown";

/** Whether storage has a Package's archive for its tenant. `undefined` for one that is kept elsewhere. */
export async function presenceOf(
  pkg: Package,
  which: "source" | "deployment",
  { network, keys, controlPlane }: KeyedContext,
  signal: AbortSignal,
): Promise<Presence | undefined> {
  const { literal, url: given = "" } = pkg.spec[which] ?? {};
  const url = literal ? null : URL.parse(given);
  if (!url || !isOurStorage(url, controlPlane)) return undefined;

  const storage = endpoint(network.service({ namespace: controlPlane, name: STORAGE_SERVICE }, Port.service));
  const namespace = namespaceOf(pkg);
  const signer = { key: keys?.("storagesvc", namespace)[0], namespace };
  return withDeadline<Presence>(5 * SECOND, signal, async (signal) => {
    const answer = await storage(
      signed(signer, { method: "HEAD", target: url.pathname + url.search, signal }),
    );
    answer.body.resume();
    if (isSuccess(answer)) return "present";
    return [400, 404].includes(answer.status) ? "missing" : "unknown";
  }).catch((): Presence => "unknown");
}
