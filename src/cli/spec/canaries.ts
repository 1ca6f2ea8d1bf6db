/** Warns when an apply is about to reset the weights that a canary has given a route. */

import { isDeepStrictEqual } from "node:util";
import { CanaryConfigs, HttpTriggers, type HttpTrigger } from "../../api/kinds.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { refOf } from "../../kube/objects.ts";
import type { Diagnostics } from "./model.ts";
import type { ApplyStep } from "./plan.ts";

export async function warnAboutCanaries(kube: KubeClient, steps: ApplyStep[], diagnostics: Diagnostics) {
  for (const { entry, stored, needsWrite } of steps) {
    if (entry.kind !== HttpTriggers || !stored || !needsWrite) continue;
    const [present, wanted] = [stored, entry.object].map(
      (route) => (route as HttpTrigger).spec.functionref.functionweights,
    );
    if (!present || !wanted || isDeepStrictEqual(present, wanted)) continue;
    const { namespace, name } = refOf(stored);
    const canaries = await kube.list(CanaryConfigs, { namespace }).catch(ignoreStatus(403));
    const canary = canaries?.items.find(({ spec }) => spec.trigger === name);
    if (!canary) continue;
    const weights = Object.entries(present).map(([fn, weight]) => `${fn}: ${weight}`);
    diagnostics.warn(
      entry.source,
      ["spec", "functionref", "functionweights"],
      `Applying this file undoes CanaryConfig "${canary.metadata.name}" (${canary.status?.status ?? "pending"}). To keep its result, set the weights in the file to {${weights.join(", ")}}.`,
    );
  }
}
