/** Stops a return to Fission 1.27 that would change which code a trigger calls. That release has no versions. */

import { Functions, HttpTriggers, QueueTriggers, TimeTriggers, WatchTriggers } from "../../api/kinds.ts";
import { UserError } from "../../base/errors.ts";
import type { KubeClient } from "../../kube/client.ts";
import { keyOf, refOf, type Kind, type KubeObject } from "../../kube/objects.ts";
import { listAll } from "../objects.ts";

type Trigger = KubeObject & { spec: { functionref?: { alias?: string; version?: string } } };

/** Throws if any trigger or MCP tool names an alias or a version. Fission's CRDs drop these fields. */
export async function requireNoPinnedTriggers(kube: KubeClient): Promise<void> {
  const names = [];
  for (const kind of [HttpTriggers, TimeTriggers, WatchTriggers, QueueTriggers] as Kind<Trigger>[])
    for (const trigger of await listAll(kube, kind)) {
      const { alias, version } = trigger.spec.functionref ?? {};
      if (alias || version) names.push(`${kind.kind} ${keyOf(refOf(trigger))}`);
    }
  for (const fn of await listAll(kube, Functions))
    if (fn.spec.tool?.alias) names.push(`the MCP tool of Function ${keyOf(refOf(fn))}`);
  if (names.length > 0)
    throw new UserError(
      `Fission would send these triggers to their function's newest code, and not to their alias or version: ${names.join(", ")}. ` +
        "Delete each, or remove alias and version from its functionref or tool.",
    );
}
