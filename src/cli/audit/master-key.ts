/** Checks whether a tenant has the master key, from which every tenant's keys are derived. It does no I/O. */

import type { Secret } from "kubernetes-types/core/v1.js";
import { AUTH_SECRET } from "../../api/names.ts";
import { masterKeyId } from "../../auth/key-id.ts";
import { MASTER_ENTRY, OLD_MASTER_ENTRY } from "../../auth/derive.ts";
import { secretValue } from "../../kube/objects.ts";
import { breach, notice, someOf, unchecked, type Finding } from "./findings.ts";
import type { AuditedTenant, Snapshot } from "./snapshot.ts";

const ROTATE = '"clad keys rotate --master"';

function mastersIn(secret: Secret | undefined): string[] {
  return [MASTER_ENTRY, OLD_MASTER_ENTRY].flatMap((entry) => {
    const key = secretValue(secret, entry);
    return key ? masterKeyId(key) : [];
  });
}

/**
 * Looks for the master key in a tenant's namespaces. `holds` is `null` if the user may not read their
 * Secrets.
 */
export function masterKeyIn(
  { name, namespaces }: AuditedTenant,
  { keys, master, windows }: Snapshot,
): { holds: boolean | null; findings: Finding[] } {
  // If the user may not read the real master key, any key stored under the master key's entry counts as a
  // match.
  const isAccepted = (key: string) => !master || mastersIn(master).includes(key);
  const holding = namespaces.filter((each) => keys(each)?.flatMap(mastersIn).some(isAccepted));
  if (holding.length > 0) {
    const message = `Secret ${AUTH_SECRET} in ${holding.join(" and ")} holds the master key, so tenant ${name} can act as every other.`;
    const step =
      windows?.get(name) && !windows.get(name)?.closed
        ? 'End the takeover, as "clad upgrade status" says.'
        : `Have the tenant controller remove it: "clad tenant enable -n ${name}".`;
    return { holds: true, findings: [breach("master-key", message, `${step} Then run ${ROTATE}.`)] };
  }
  const unread = namespaces.filter((each) => !keys(each));
  if (unread.length === 0) return { holds: false, findings: [] };
  return {
    holds: null,
    findings: [unchecked("master-key", `You may not list Secrets in ${unread.join(" and ")}.`)],
  };
}

/**
 * Reports a master key that tenants could read during a takeover. A tenant may have copied it before it was
 * removed.
 */
export function earlierExposure({ controlPlane, master, windows }: Snapshot): Finding[] {
  if (!windows || (windows.size > 0 && !master)) {
    const message = `You may not read the ledger and the master key in ${controlPlane}, so a tenant may have had that key earlier.`;
    return [unchecked("master-key", message)];
  }
  const present = mastersIn(master);
  const exposed = [...windows].filter(([, window]) => present.includes(window.master)).map(([name]) => name);
  if (exposed.length === 0) return [];
  const message = `The master key is still Fission's, which these tenants may have copied: ${someOf(exposed.sort())}.`;
  return [notice("master-key", message, `Run ${ROTATE} once the takeover has ended.`)];
}
