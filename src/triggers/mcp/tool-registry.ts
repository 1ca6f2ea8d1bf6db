/** Maps MCP tool names to Functions. Tool names are unique within a tenant. */

import { functionRefOf, qualifiedName, type FunctionTarget } from "../../api/function-target.ts";
import type { Fn } from "../../api/kinds.ts";
import type { ToolScope } from "../../auth/mcp-tokens.ts";
import { compareText, groupBy, isRecord } from "../../base/data.ts";
import type { TargetResolver } from "../../component/target-resolver.ts";
import type { Index } from "../../kube/cache.ts";
import { ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import { isDeleting, namespaceOf, type Stored } from "../../kube/objects.ts";
import type { TenantSet } from "../../tenancy/tenant-set.ts";

/**
 * The shape that MCP requires of a tool's schema. A client rejects the whole tool list if one schema differs.
 */
interface InputSchema {
  type: "object";
  properties?: Record<string, object>;
  required?: string[];
}

export interface Tool {
  name: string;
  description?: string;
  inputSchema: InputSchema;
  /** The function, or its alias if `spec.tool` names one. */
  fn: FunctionTarget;
}

export class ToolRegistry {
  readonly #tenants: Pick<TenantSet, "phaseOf">;
  readonly #targets: TargetResolver;
  readonly #byToolName: Index<Stored<Fn>>;
  readonly #all: () => Stored<Fn>[];
  /** Returns a tenant's Functions that have `spec.tool`. */
  readonly toolFunctionsIn: Index<Stored<Fn>>;

  constructor(targets: TargetResolver, tenants: Pick<TenantSet, "phaseOf">) {
    const { functions } = targets;
    this.#targets = targets;
    this.#tenants = tenants;
    this.#all = () => functions.all().filter(({ spec }) => spec.tool);
    this.toolFunctionsIn = functions.index((fn) => (fn.spec.tool ? [namespaceOf(fn)] : []));
    this.#byToolName = functions.index((fn) =>
      fn.spec.tool && !isDeleting(fn) && !schemaErrorOf(fn) ? [nameOf(fn)] : [],
    );
  }

  /**
   * Returns the caller's tools. A name that several of the caller's tenants use is listed as `tenant.name`.
   */
  list(scope: ToolScope): Tool[] {
    const offered = scope === "all" ? this.#all() : scope.flatMap((tenant) => this.toolFunctionsIn(tenant));
    return [...new Set(offered.map(nameOf))].sort(compareText).flatMap((name) => {
      const tools = this.find(scope, name);
      return tools.length > 1 ? tools.map((tool) => ({ ...tool, name: nameWithTenant(tool) })) : tools;
    });
  }

  /**
   * Returns the tools with this name, at most one for each tenant. `tenant.name` is unambiguous, because a
   * tool name has no dot.
   */
  find(scope: ToolScope, requestedName: string): Tool[] {
    const dot = requestedName.indexOf(".");
    const requestedTenant = dot < 0 ? undefined : requestedName.slice(0, dot);
    const name = requestedName.slice(dot + 1);
    const isVisible = (tenant: string) =>
      (scope === "all" || scope.includes(tenant)) &&
      (requestedTenant === undefined || requestedTenant === tenant) &&
      this.#tenants.phaseOf(tenant) === "active";
    const candidates = this.#byToolName(name)
      .filter((fn) => isVisible(namespaceOf(fn)))
      .sort((a, b) => compareText(a.metadata.name, b.metadata.name));
    return [...groupBy(candidates, namespaceOf)]
      .sort(([a], [b]) => compareText(a, b))
      .flatMap(([, [fn]]) => {
        if (!fn) return [];
        const { tool } = (this.#aliasedVersionOf(fn) ?? fn).spec;
        const inputSchema = { type: "object" as const, ...tool?.inputSchema };
        return { name, description: tool?.description, inputSchema, fn: toolTargetOf(fn) };
      });
  }

  /**
   * Returns `ToolExposed` for a Function with `spec.tool` in an active tenant. It reveals nothing about other
   * tenants.
   */
  conditionFor(fn: Stored<Fn>): ConditionState {
    const schemaError = schemaErrorOf(fn);
    if (schemaError) return stalled("ToolSchemaInvalid", `Fix spec.tool.inputSchema.${schemaError}.`);
    const name = nameOf(fn);
    const [tool] = this.find([namespaceOf(fn)], name);
    const owner = tool ? functionRefOf(tool.fn).name : fn.metadata.name;
    if (owner !== fn.metadata.name)
      return stalled(
        "ToolNameConflict",
        `Function ${owner} is the tool ${name}. Choose another --tool-name.`,
      );
    const missing = fn.spec.tool?.alias && this.#targets.missingCondition(toolTargetOf(fn));
    if (!missing) return ready("ToolExposed", `This function is the MCP tool ${name}.`);
    const message = `The MCP tool ${name} is listed, but its calls fail until its alias selects a version. ${missing.message}`;
    return { status: missing.status, reason: "ToolAliasFallback", message };
  }

  /** Returns the version that a tool's alias selects, if that version describes a valid tool. */
  #aliasedVersionOf(fn: Stored<Fn>): Fn | undefined {
    const [namespace, name] = [namespaceOf(fn), fn.spec.tool?.alias];
    const alias = name && this.#targets.aliases.get({ namespace, name });
    const targets = alias && this.#targets.targetsOf(alias);
    const version =
      targets && this.#targets.get({ namespace, name: qualifiedName(fn.metadata.name, targets.version) });
    return version && version.spec.tool && !schemaErrorOf(version) ? version : undefined;
  }
}

/** Returns what a tool calls. A tool with an alias never calls the Function's present code. */
export function toolTargetOf(fn: Stored<Fn>): FunctionTarget {
  return { namespace: namespaceOf(fn), name: qualifiedName(fn.metadata.name, fn.spec.tool?.alias) };
}

export function nameWithTenant({ fn, name }: Tool): string {
  return `${fn.namespace}.${name}`;
}

function nameOf(fn: Stored<Fn>): string {
  return fn.spec.tool?.toolName || `${namespaceOf(fn)}-${fn.metadata.name}`;
}

/**
 * Returns the first invalid field of `inputSchema` and the rule for it. A schema library would double this
 * process's heap.
 */
function schemaErrorOf({ spec }: Fn): string | undefined {
  const { type = "object", properties = {}, required = [] } = spec.tool?.inputSchema ?? {};
  if (type !== "object") return 'type. It must be "object"';
  if (!isRecord(properties)) return "properties. It must be an object";
  const [invalidProperty] = Object.entries(properties).find(([, schema]) => !isRecord(schema)) ?? [];
  if (invalidProperty !== undefined)
    return `properties.${invalidProperty}. It must be a schema, such as {"type":"string"}`;
  const isNames = Array.isArray(required) && required.every((name) => typeof name === "string");
  return isNames ? undefined : "required. It must be a list of names";
}
