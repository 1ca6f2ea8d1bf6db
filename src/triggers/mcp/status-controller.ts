import { Functions, type Fn } from "../../api/kinds.ts";
import { notServed, suspended } from "../../api/conditions.ts";
import { containsFields } from "../../base/data.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { findCondition, mergeConditions, stalled, type ConditionState } from "../../kube/conditions.ts";
import type { Informer } from "../../kube/informer.ts";
import { namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../../kube/work-queue.ts";
import type { Context } from "../../component/context.ts";
import type { Catalog } from "./tool-registry.ts";

const TYPE = "ToolExposed";

const TURNED_OFF = stalled("McpDisabled", "An administrator can turn MCP on with the chart's mcp.enabled.");

/** Gives the leader's work: to keep `ToolExposed` true to the catalog. The rest of the status is the executor's. */
export function toolConditions(
  { kube, log, tenants }: Context,
  functions: Informer<Fn>,
  catalog: Catalog,
  isServed: boolean,
): (leaderSignal: AbortSignal) => void {
  const verdictOn = (fn: Stored<Fn>): ConditionState | undefined => {
    const tenant = namespaceOf(fn);
    const phase = tenants.phaseOf(tenant);
    if (!fn.spec.tool) return undefined;
    if (phase !== "active") return (phase === "suspended" ? suspended : notServed)(tenant);
    return isServed ? catalog.verdictOn(fn) : TURNED_OFF;
  };

  const reconcile: Reconciler = async (ref, signal) => {
    const fn = functions.get(ref);
    if (!fn || !tenants.hasRoleBindings(ref.namespace)) return undefined;
    const conditions = mergeConditions(fn, { [TYPE]: verdictOn(fn) }, new Date());
    if (containsFields(fn.status?.conditions, conditions)) return undefined;
    const patch = { metadata: { resourceVersion: fn.metadata.resourceVersion }, status: { conditions } };
    const written = await kube
      .patch(Functions, ref, patch, { subresource: "status", signal })
      .catch(ignoreStatus(404));
    if (written) functions.updateFromWrite(written);
    return undefined;
  };

  const queue = new WorkQueue({ reconcile, log });
  const isConcerned = (fn: Fn) => Boolean(fn.spec.tool ?? findCondition(fn, TYPE));
  const reconsider = (some: Stored<Fn>[]) => some.filter(isConcerned).forEach((fn) => queue.add(refOf(fn)));
  functions.onChange(({ object, previous, deleted }) => {
    reconsider([object]);
    // It may have taken a name from another function, or left one to it.
    if (previous?.spec.tool ?? object.spec.tool)
      if (deleted || previous?.metadata.generation !== object.metadata.generation)
        reconsider(catalog.offeredBy(namespaceOf(object)));
  });
  tenants.onChange((tenant) => reconsider(functions.inNamespace(tenant)));
  return (leaderSignal) => queue.run(leaderSignal, functions.all().filter(isConcerned).map(refOf));
}
