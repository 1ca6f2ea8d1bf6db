/**
 * Records in a Lease the time up to which timer ticks have been claimed, so that each tick fires at most
 * once.
 */

import { TICKS_LEASE } from "../../api/names.ts";
import { Leases } from "../../kube/kinds.ts";
import type { Context } from "../../component/context.ts";

/**
 * Claims the ticks of all timers up to `until`. Returns the time of the previous claim, if there was one. The
 * write is conditional, so two replicas that both act as the leader cannot claim the same tick.
 */
export async function claimTicks(
  { kube, controlPlane }: Pick<Context, "kube" | "controlPlane">,
  until: number,
): Promise<number | undefined> {
  const metadata = { namespace: controlPlane, name: TICKS_LEASE };
  const spec = { renewTime: new Date(until).toISOString().replace("Z", "000Z") };
  const lease = await kube.get(Leases, metadata);
  const before = lease?.spec?.renewTime ? Date.parse(lease.spec.renewTime) : undefined;
  if (!lease) await kube.create(Leases, { metadata, spec });
  else if ((before ?? 0) < until) await kube.update(Leases, { ...lease, spec });
  return before;
}
