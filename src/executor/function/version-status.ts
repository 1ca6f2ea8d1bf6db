/** Writes into a FunctionVersion's status why it cannot run. A version that has always run gets no write. */

import { parseQualifiedName, type FunctionTarget } from "../../api/function-target.ts";
import { FunctionVersions } from "../../api/kinds.ts";
import type { WriteContext } from "../../kube/children.ts";
import { findCondition, writeStatus, type ConditionState } from "../../kube/conditions.ts";
import type { WriteRate } from "../../kube/write-rate.ts";
import type { ExecutorCaches } from "../cache/informers.ts";

export async function writeVersionStatus(
  context: WriteContext & { rate: WriteRate },
  { versions }: ExecutorCaches,
  { namespace, name }: FunctionTarget,
  Ready: ConditionState,
): Promise<void> {
  const version = versions.get({ namespace, name: parseQualifiedName(name).version ?? "" });
  const hasRecovered = Ready.status === "True" && findCondition(version, "Ready")?.status === "False";
  if (!version || (Ready.status !== "False" && !hasRecovered)) return;
  const written = await writeStatus({ ...context, kind: FunctionVersions }, version, { Ready });
  if (written) versions.updateFromWrite(written);
}
