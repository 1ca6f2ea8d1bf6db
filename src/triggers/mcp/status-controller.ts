/** The controller that writes each Function's `ToolExposed` condition. The executor writes the rest of the status. */

import type { Fn } from "../../api/kinds.ts";
import type { Context } from "../../component/context.ts";
import { findCondition, stalled, type ConditionState } from "../../kube/conditions.ts";
import { Controller, watch } from "../../kube/controller.ts";
import { dependencyKeys, type TargetResolver } from "../../component/target-resolver.ts";
import { namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { inactiveTenantCondition } from "../tenant-condition.ts";
import { toolTargetOf, type ToolRegistry } from "./tool-registry.ts";

const TYPE = "ToolExposed";

const MCP_DISABLED = stalled("McpDisabled", "An administrator can turn MCP on with the chart's mcp.enabled.");

export function toolStatusController(
  context: Context,
  targets: TargetResolver,
  registry: ToolRegistry,
  isEnabled: boolean,
): Controller<Fn> {
  const { tenants } = context;
  const { functions } = targets;
  const conditionFor = (fn: Stored<Fn>): ConditionState | undefined => {
    if (!fn.spec.tool) return undefined;
    return (
      inactiveTenantCondition(tenants, namespaceOf(fn)) ??
      (isEnabled ? registry.conditionFor(fn) : MCP_DISABLED)
    );
  };

  const controller = new Controller(context, {
    name: "mcp-tool-status",
    for: functions,
    dependsOn: [targets.versions, targets.aliases],
    predicate: ({ object }) => Boolean(object.spec.tool ?? findCondition(object, TYPE)),
    namespaceWatches: [tenants],
    watches: [
      // A function that changes may take a tool name from another function of the tenant, or release one.
      watch(functions, ({ object, previous, deleted }) => {
        const hasChanged = deleted || previous?.metadata.generation !== object.metadata.generation;
        const isTool = previous?.spec.tool ?? object.spec.tool;
        return isTool && hasChanged ? registry.toolFunctionsIn(namespaceOf(object)).map(refOf) : [];
      }),
    ],
    conditionsOnly: true,
    reconcile: ({ ref, object: fn }) =>
      fn && tenants.hasRoleBindings(ref.namespace) ? { conditions: { [TYPE]: conditionFor(fn) } } : undefined,
  });
  const dependentsOf = functions.index((fn) => (fn.spec.tool?.alias ? dependencyKeys(toolTargetOf(fn)) : []));
  targets.onDependencyChange((key) => {
    for (const fn of dependentsOf(key)) controller.enqueue(refOf(fn));
  });
  return controller;
}
