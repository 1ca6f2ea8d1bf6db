/**
 * Defines the built-in runtimes, which an Environment selects with `runtime.name`, and what their pods,
 * the router and the CLI agree on.
 */

export const RUNTIME_NAMES = ["node", "python", "binary"] as const;

export type RuntimeName = (typeof RUNTIME_NAMES)[number];

/**
 * The variable that has the runtime's name, in the runtime and builder containers of a built-in runtime.
 * Without it, the same programs accept only what Fission's images accept, because the embedded cluster runs
 * them in place of those images.
 */
export const RUNTIME_VARIABLE = "CLADDING_RUNTIME";

/** The commands that start the runtime and the builder that `RUNTIME_VARIABLE` names. */
export const RuntimeCommand = { runtime: "clad-runtime", builder: "clad-builder" } as const;

/** The request header with the part of the path that the router has removed. Only built-in runtimes get it. */
export const PREFIX_HEADER = "x-forwarded-prefix";

/** Returns the Environment's built-in runtime, or `undefined` if it has only an image. */
export function builtInRuntimeOf(
  env: { spec: { runtime: { name?: RuntimeName } } } | undefined,
): RuntimeName | undefined {
  return env?.spec.runtime.name;
}
