/** Checks the variables and mount paths of the specs' Functions, which the API server cannot check alone. */

import { Environments, Functions, type Environment } from "../../api/kinds.ts";
import { mountPathProblem } from "../../api/mount-paths.ts";
import { variablesProblem } from "../../api/variables.ts";
import { keyOf, namespaceOf, refOf } from "../../kube/objects.ts";
import { problemInEnvironment } from "../commands/function/variable-flags.ts";
import { entriesOf, type Diagnostics, type Specs } from "./model.ts";
import type { ClusterObject } from "./ownership.ts";

/** An Environment of the specs takes precedence over one of the same name in `found`. */
export function checkVariables(specs: Specs, found: ClusterObject[], diagnostics: Diagnostics): void {
  const environments = new Map(
    [...found, ...specs.entries].flatMap(({ kind, object }) =>
      kind === Environments ? [[keyOf(refOf(object)), object as Environment]] : [],
    ),
  );
  for (const { object: fn, source } of entriesOf(specs, Functions)) {
    const env = environments.get(keyOf({ namespace: namespaceOf(fn), name: fn.spec.environment.name ?? "" }));
    const problem = variablesProblem(fn) ?? mountPathProblem(fn) ?? problemInEnvironment(fn, env);
    if (problem) diagnostics.error(source, ["spec"], problem.message);
  }
}
