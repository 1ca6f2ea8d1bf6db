import { z } from "zod";
import type { Fn } from "../../api/kinds.ts";
import type { ToolScope } from "../../auth/tool-tokens.ts";
import { compareText, groupBy } from "../../base/data.ts";
import type { Cache, Index } from "../../kube/cache.ts";
import { ready, stalled, type Verdict } from "../../kube/conditions.ts";
import { isDeleting, namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import type { TenantSet } from "../../tenancy/tenant-set.ts";

/** What MCP asks of a tool's schema. A client refuses the whole list for one that falls short. */
const INPUT_SCHEMA = z.looseObject({
  type: z.literal("object"),
  properties: z.record(z.string(), z.looseObject({})).optional(),
  required: z.array(z.string()).optional(),
});

export interface Tool {
  name: string;
  description?: string;
  inputSchema: z.infer<typeof INPUT_SCHEMA>;
  fn: Ref;
}

/** Which function answers to which tool name. Each tenant has names of its own. */
export class Catalog {
  readonly #tenants: Pick<TenantSet, "phaseOf">;
  readonly #named: Index<Stored<Fn>>;
  readonly #all: () => Stored<Fn>[];
  /** The functions that ask to be tools, by tenant. */
  readonly offeredBy: Index<Stored<Fn>>;

  constructor(functions: Cache<Fn>, tenants: Pick<TenantSet, "phaseOf">) {
    this.#tenants = tenants;
    this.#all = () => functions.all().filter(({ spec }) => spec.tool);
    this.offeredBy = functions.index((fn) => (fn.spec.tool ? [namespaceOf(fn)] : []));
    this.#named = functions.index((fn) =>
      fn.spec.tool && !isDeleting(fn) && schemaOf(fn).success ? [nameOf(fn)] : [],
    );
  }

  /** A name that several of the caller's tenants use is given with the tenant before it. */
  list(scope: ToolScope): Tool[] {
    const offered = scope === "all" ? this.#all() : scope.flatMap((tenant) => this.offeredBy(tenant));
    return [...new Set(offered.map(nameOf))].sort(compareText).flatMap((name) => {
      const tools = this.find(scope, name);
      return tools.length > 1 ? tools.map((tool) => ({ ...tool, name: qualified(tool) })) : tools;
    });
  }

  /** At most one tool of each tenant. `tenant.name` always names a single one, as no tool's own name has a dot. */
  find(scope: ToolScope, asked: string): Tool[] {
    const dot = asked.indexOf(".");
    const [only, name] = [dot < 0 ? undefined : asked.slice(0, dot), asked.slice(dot + 1)];
    const isVisible = (tenant: string) =>
      (scope === "all" || scope.includes(tenant)) &&
      (only === undefined || only === tenant) &&
      this.#tenants.phaseOf(tenant) === "active";
    const rivals = this.#named(name)
      .filter((fn) => isVisible(namespaceOf(fn)))
      .sort((a, b) => compareText(a.metadata.name, b.metadata.name));
    return [...groupBy(rivals, namespaceOf)]
      .sort(([a], [b]) => compareText(a, b))
      .flatMap(([, [fn]]) => {
        const inputSchema = fn && schemaOf(fn).data;
        return inputSchema
          ? { name, description: fn.spec.tool?.description, inputSchema, fn: refOf(fn) }
          : [];
      });
  }

  /** For a function of an active tenant that has `spec.tool`. It tells nothing of other tenants. */
  verdictOn(fn: Stored<Fn>): Verdict {
    const [issue] = schemaOf(fn).error?.issues ?? [];
    if (issue)
      return stalled(
        "ToolSchemaInvalid",
        `Mend ${["spec.tool.inputSchema", ...issue.path].join(".")}. ${issue.message}.`,
      );
    const name = nameOf(fn);
    const holder = this.find([namespaceOf(fn)], name)[0]?.fn.name ?? fn.metadata.name;
    return holder === fn.metadata.name
      ? ready("ToolExposed", `It is the MCP tool ${name}.`)
      : stalled("ToolNameConflict", `Function ${holder} is the tool ${name}. Choose another --tool-name.`);
  }
}

export function qualified({ fn, name }: Tool): string {
  return `${fn.namespace}.${name}`;
}

function nameOf(fn: Stored<Fn>): string {
  return fn.spec.tool?.toolName || `${namespaceOf(fn)}-${fn.metadata.name}`;
}

function schemaOf({ spec }: Fn) {
  return INPUT_SCHEMA.safeParse({ type: "object", ...spec.tool?.inputSchema });
}
