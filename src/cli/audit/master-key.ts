/** Checks whether a tenant has the master key, from which every tenant's keys are derived. It does no I/O. */

import type { Secret } from "kubernetes-types/core/v1.js";
import { AUTH_SECRET } from "../../api/names.ts";
import { masterKeyId } from "../../auth/key-id.ts";
import { MASTER_ENTRY, OLD_MASTER_ENTRY } from "../../auth/derive.ts";
import { secretValue } from "../../kube/objects.ts";
import { breach, notice, abbreviateList, unchecked, type Finding } from "./findings.ts";
import type { AuditedTenant, ClusterSnapshot } from "./snapshot.ts";

const ROTATE_COMMAND = '"clad keys rotate --master"';

function masterKeyIdsIn(secret: Secret | undefined): string[] {
  return [MASTER_ENTRY, OLD_MASTER_ENTRY].flatMap((entry) => {
    const key = secretValue(secret, entry);
    return key ? masterKeyId(key) : [];
  });
}

/**
 * Looks for the master key in a tenant's namespaces. `holds` is `null` if the user may not read their
 * Secrets.
 */
export function checkMasterKey(
  { name, namespaces }: AuditedTenant,
  { keys, master, migrationWindows }: ClusterSnapshot,
): { holds: boolean | null; findings: Finding[] } {
  // If the user may not read the real master key, any key stored under the master key's entry counts as a
  // match.
  const isMasterKey = (key: string) => !master || masterKeyIdsIn(master).includes(key);
  const holding = namespaces.filter((each) => keys(each)?.flatMap(masterKeyIdsIn).some(isMasterKey));
  if (holding.length > 0) {
    const message = `Secret ${AUTH_SECRET} in ${holding.join(" and ")} holds the master key, so tenant ${name} can act as any other tenant.`;
    const step =
      migrationWindows?.get(name) && !migrationWindows.get(name)?.closed
        ? 'Finish the takeover ("clad upgrade status" shows the next step).'
        : `Run "clad tenant enable -n ${name}", so that the tenant controller removes the key.`;
    return { holds: true, findings: [breach("master-key", message, `${step} Then run ${ROTATE_COMMAND}.`)] };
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
export function exposedMasterKeyFindings({
  controlPlane,
  master,
  migrationWindows,
}: ClusterSnapshot): Finding[] {
  if (!migrationWindows || (migrationWindows.size > 0 && !master)) {
    const message = `You may not read the ledger and the master key in ${controlPlane}, so the audit cannot tell whether a tenant had that key earlier.`;
    return [unchecked("master-key", message)];
  }
  const currentKeyIds = masterKeyIdsIn(master);
  const exposed = [...migrationWindows]
    .filter(([, window]) => currentKeyIds.includes(window.master))
    .map(([name]) => name);
  if (exposed.length === 0) return [];
  const message = `The master key has not been rotated since the takeover from Fission, and these tenants may have copied it: ${abbreviateList(exposed.sort())}.`;
  return [notice("master-key", message, `Run ${ROTATE_COMMAND} once the takeover has ended.`)];
}
