/** Decides who sets a function's variables, and builds the container settings with which the kubelet does. */

import type { Container } from "kubernetes-types/core/v1.js";
import { executorTypeOf } from "../../api/defaults.ts";
import { variableReferencesOf } from "../../api/function-references.ts";
import type { Environment, Fn } from "../../api/kinds.ts";
import { builtInRuntimeOf } from "../../api/runtimes.ts";
import { hasVariables } from "../../api/variables.ts";

/**
 * Returns whether the fetcher reads the function's variables, and not the kubelet. A warm pod's runtime has
 * started already, and a kubelet cannot read the tenant's objects for a pod in another namespace.
 */
export function fetcherReadsVariables(
  fn: Fn,
  env: Environment | undefined,
  inWorkloadNamespace: boolean,
): boolean {
  if (!hasVariables(fn) || !builtInRuntimeOf(env)) return false;
  if (executorTypeOf(fn) === "poolmgr") return true;
  return (
    inWorkloadNamespace &&
    [variableReferencesOf(fn, "Secret"), variableReferencesOf(fn, "ConfigMap")].flat().length > 0
  );
}

/** Returns the container with these variables, each with `prefix`. They take precedence over the container's own. */
export function withVariables(
  container: Container,
  { env, envFrom }: Pick<Fn["spec"], "env" | "envFrom">,
  prefix = "",
): Container {
  const variables = (env ?? []).map(({ name, value = "", valueFrom }) => ({
    name: prefix + name,
    ...(valueFrom ? { valueFrom } : { value: withoutExpansion(value) }),
  }));
  // A server-side apply rejects two variables of one name. The others come last, so they can use `$(NAME)`.
  const others = (container.env ?? []).filter(({ name }) => !variables.some((each) => each.name === name));
  const sources = (envFrom ?? []).map((each) => ({
    ...each,
    prefix: prefix + (each.prefix ?? "") || undefined,
  }));
  return {
    ...container,
    ...(variables.length > 0 && { env: [...variables, ...others] }),
    ...(sources.length > 0 && { envFrom: [...(container.envFrom ?? []), ...sources] }),
  };
}

/** Escapes a variable's value. The kubelet expands `$(NAME)` in it, and reads `$$` as `$`. */
export function withoutExpansion(value: string): string {
  return value.replaceAll("$", "$$$$");
}
