import { methodsOf, targetsOf } from "../api/defaults.ts";
import type { HttpTrigger } from "../api/kinds.ts";
import type { Tally } from "../api/protocol.ts";
import { functionNotFound } from "../api/verdicts.ts";
import { stalled, type Verdict } from "../kube/conditions.ts";
import { refOf, type Ref, type Stored } from "../kube/objects.ts";
import { Cors } from "./cors.ts";
import { compileTemplate, isTemplate, TemplateError, type Template } from "./template.ts";

export interface Route {
  trigger: Ref;
  kind: "exact" | "prefix";
  /** Empty matches any. */
  host: string;
  path: string;
  template?: Template;
  cors?: Cors;
  keepPrefix: boolean;
  targets: { fn: Ref; weight: number }[];
  tally?: Tally;
  /** The methods that it takes, each with the time since when it has. See `Seniority`. */
  since: Map<string, number>;
}

/** The route that a trigger asks for, or why it cannot have one. */
export function routeOf(
  trigger: Stored<HttpTrigger>,
  functionExists: (fn: Ref) => boolean,
): Omit<Route, "since"> | Verdict {
  const { prefix, relativeurl = "", host = "", keepPrefix = false, corsConfig } = trigger.spec;
  const ref = refOf(trigger);

  const targets = targetsOf(trigger).map(({ name, weight }) => ({
    fn: { namespace: ref.namespace, name },
    weight,
  }));
  const path = prefix || relativeurl;

  const missing = targets.find(({ fn }) => !functionExists(fn))?.fn;
  if (missing) return functionNotFound(missing);
  if (!targets.some(({ weight }) => weight > 0))
    return stalled("NoWeight", "Give at least one function a weight above 0.");
  if (methodsOf(trigger).length === 0)
    return stalled("NoMethods", "It matches no request. List at least one in spec.methods.");
  if (prefix && isTemplate(prefix))
    return stalled("InvalidRouteTemplate", "A prefix cannot hold variables. Use relativeurl.");

  try {
    const template = isTemplate(path) ? compileTemplate(path) : undefined;
    return {
      trigger: ref,
      kind: prefix ? "prefix" : "exact",
      host,
      path,
      template,
      cors: corsConfig && new Cors(corsConfig, methodsOf(trigger)),
      keepPrefix,
      targets,
    };
  } catch (error) {
    if (!(error instanceof TemplateError)) throw error;
    return stalled("InvalidRouteTemplate", `Mend the path ${path}: ${error.message}.`);
  }
}

/** What a trigger asks for, apart from its methods. Its status records this while it is served. */
export function claimOf({ spec }: HttpTrigger): string {
  return `${spec.host ?? ""}${spec.prefix ? `${spec.prefix}*` : (spec.relativeurl ?? "")}`;
}

/** `random` is in [0, 1). */
export function pickTarget({ targets }: Route, random: number): Ref | undefined {
  let point = random * targets.reduce((sum, { weight }) => sum + weight, 0);
  return targets.find(({ weight }) => (point -= weight) < 0)?.fn;
}
