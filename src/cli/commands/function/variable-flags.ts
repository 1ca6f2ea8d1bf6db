/** Defines the flags that give a function variables, Secrets and ConfigMaps, and applies them to its spec. */

import { Environments, type Environment, type Fn } from "../../../api/kinds.ts";
import { hasMountPaths, mountPathProblem } from "../../../api/mount-paths.ts";
import {
  environmentProblem,
  hasVariables,
  variableProblem,
  variablesProblem,
  type Problem,
  type Variable,
  type VariableSource,
} from "../../../api/variables.ts";
import { VARIABLE_NAME } from "../../../api/variable-patterns.ts";
import { UserError } from "../../../base/errors.ts";
import { ignoreStatus, type KubeClient } from "../../../kube/client.ts";
import { ConfigMaps, Secrets } from "../../../kube/kinds.ts";
import { namespaceOf } from "../../../kube/objects.ts";
import { list, pair, repeated, text, toggle, type Values } from "../../framework/flags.ts";
import { warnOnce } from "../../output/terminal.ts";

const fromObject = (kind: string) =>
  list(text(`variables from a ${kind}: NAME for all of its keys, NAME/KEY for one, or NAME/KEY:VARIABLE`));

const mount = (kind: string, root: string) =>
  repeated(pair("=", `NAME=PATH puts a ${kind}'s files in ${root}/PATH, and NAME= in the default folder`));

export const VARIABLES = {
  // The parser quotes an argument that it rejects, so this flag is checked later.
  "env-var": { ...repeated(text("an environment variable", "e")), placeholder: "<name=value>" },
  "env-from-secret": fromObject("Secret"),
  "env-from-configmap": fromObject("ConfigMap"),
  "keep-variables": toggle(
    "keep the function's other variables, which the three flags above otherwise replace",
  ),
  "remove-variable": list(text("the name of a variable to remove; the others are kept")),
  "clear-variables": toggle("remove all of the function's variables"),
  secret: list(text("the name of a Secret that the function can read as files")),
  configmap: list(text("the name of a ConfigMap that the function can read as files")),
  "secret-mount": mount("Secret", "/secrets"),
  "configmap-mount": mount("ConfigMap", "/configs"),
};

type VariableFlags = Partial<Values<typeof VARIABLES>> & { env?: string };

interface Variables {
  env: Variable[];
  envFrom: VariableSource[];
}

/** Applies the flags in `VARIABLES`, and throws if the result is invalid. */
export function applyVariables(fn: Fn, flags: VariableFlags): void {
  if (flags.env?.includes("="))
    throw new UserError("--env names the function's environment. To set a variable, use -e NAME=VALUE.");
  applyFiles(fn, "secrets", flags.secret, flags["secret-mount"]);
  applyFiles(fn, "configmaps", flags.configmap, flags["configmap-mount"]);
  const variables = variablesAfter({ env: fn.spec.env ?? [], envFrom: fn.spec.envFrom ?? [] }, flags);
  if (variables) {
    Object.assign(fn.spec, variables);
    for (const field of ["env", "envFrom"] as const)
      if (variables[field].length === 0) Reflect.deleteProperty(fn.spec, field);
  }
  refuse(variablesProblem(fn) ?? mountPathProblem(fn));
}

/** Returns why the Function cannot have its variables or mount paths in this Environment, if it cannot. */
export function problemInEnvironment(fn: Fn, env: Environment | undefined): Problem | undefined {
  return env && (environmentProblem(fn, env) ?? mountPathProblem(fn, env));
}

/**
 * Throws if the Function's Environment cannot take its variables or mount paths, or if a key in `envFrom` is
 * reserved. An object that is missing, or that the user may not read, is left to the executor.
 */
export async function requireVariablesFit(kube: KubeClient, fn: Fn): Promise<void> {
  if (!hasVariables(fn) && !hasMountPaths(fn)) return;
  const [namespace, name] = [namespaceOf(fn), fn.spec.environment.name];
  const env = name ? await kube.get(Environments, { namespace, name }).catch(ignoreStatus(403)) : undefined;
  refuse(problemInEnvironment(fn, env));
  for (const { prefix = "", secretRef, configMapRef } of fn.spec.envFrom ?? []) {
    const ref = { namespace, name: (secretRef ?? configMapRef)?.name ?? "" };
    const object = await (secretRef ? kube.get(Secrets, ref) : kube.get(ConfigMaps, ref)).catch(
      ignoreStatus(403),
    );
    for (const key of Object.keys(object?.data ?? {}))
      refuse(
        variableProblem(prefix + key),
        `${secretRef ? "Secret" : "ConfigMap"} "${ref.name}" has the key ${key}. `,
      );
  }
}

function refuse(problem: Problem | undefined, context = ""): void {
  if (problem) throw new UserError(context + problem.message);
}

/** `names` replaces the list. An object that stays in the list keeps its mount path. */
function applyFiles(
  fn: Fn,
  field: "secrets" | "configmaps",
  names?: string[],
  mounts?: [string, string][],
): void {
  if (!names && !mounts) return;
  const current = fn.spec[field] ?? [];
  const given = new Map(mounts);
  const all = new Set([...(names ?? current.map(({ name }) => name)), ...given.keys()]);
  fn.spec[field] = [...all].map((name) => {
    const mountPath = given.get(name) ?? current.find((each) => each.name === name)?.mountPath;
    return { namespace: namespaceOf(fn), name, ...(mountPath && { mountPath }) };
  });
}

/** Returns the function's new variables, or `undefined` if no flag concerns them. */
function variablesAfter(current: Variables, flags: VariableFlags): Variables | undefined {
  const { "keep-variables": keep, "remove-variable": removed, "clear-variables": clear } = flags;
  const given = givenVariables(flags);
  if (clear && (keep || removed))
    throw new UserError("--clear-variables cannot be used with --keep-variables or --remove-variable.");
  if (clear) return given;
  if (given.env.length + given.envFrom.length === 0 && !removed) return undefined;

  const unknown = removed?.find((name) => !current.env.some((each) => each.name === name));
  if (unknown)
    warnOnce(
      `A name in --remove-variable is not among the function's variables, which are: ${namesIn(current).join(", ") || "none"}.`,
    );
  if (keep || removed)
    return {
      env: merged(current.env, given.env, ({ name }) => name).filter(({ name }) => !removed?.includes(name)),
      envFrom: merged(current.envFrom, given.envFrom, describeSource),
    };

  const remaining = namesIn(given);
  const dropped = namesIn(current).filter((name) => !remaining.includes(name));
  if (dropped.length > 0)
    warnOnce(
      `The given variables replace all earlier ones, so this removes ${dropped.join(", ")}. With --keep-variables, the others are kept.`,
    );
  return given;
}

/** Replaces the entries that have the same key, and appends the others. */
function merged<T>(current: T[], given: T[], keyOf: (entry: T) => string): T[] {
  return [...new Map([...current, ...given].map((entry) => [keyOf(entry), entry])).values()];
}

/** Returns the names of the variables, and a description of each object whose keys are variables. No value is included. */
export function namesIn({ env, envFrom }: Pick<Fn["spec"], "env" | "envFrom">): string[] {
  return [...(env ?? []).map(({ name }) => name), ...(envFrom ?? []).map(describeSource)];
}

function describeSource({ prefix, secretRef, configMapRef }: VariableSource): string {
  const object = secretRef ? `Secret ${secretRef.name}` : `ConfigMap ${configMapRef?.name ?? ""}`;
  return `the keys of ${object}${prefix ? ` as ${prefix}*` : ""}`;
}

function givenVariables(flags: VariableFlags): Variables {
  const variables: Variables = { env: (flags["env-var"] ?? []).map(parseLiteral), envFrom: [] };
  // A later entry of envFrom takes precedence, so a Secret overrides a ConfigMap.
  for (const flag of ["env-from-configmap", "env-from-secret"] as const) {
    const isSecret = flag === "env-from-secret";
    for (const reference of new Set(flags[flag])) {
      const [, name, key, variable = key] =
        /^([a-z0-9.-]+)(?:\/([\w.-]+)(?::([^=]+))?)?$/.exec(reference) ?? [];
      if (!name) throw new UserError(`Write --${flag} as NAME, NAME/KEY or NAME/KEY:VARIABLE.`);
      if (key && variable) {
        const valueFrom = isSecret ? { secretKeyRef: { name, key } } : { configMapKeyRef: { name, key } };
        variables.env.push({ name: checkedVariable(variable), valueFrom });
      } else variables.envFrom.push(isSecret ? { secretRef: { name } } : { configMapRef: { name } });
    }
  }
  const names = variables.env.map(({ name }) => name);
  const twice = names.find((name, index) => names.indexOf(name) !== index);
  if (twice) throw new UserError(`The variable ${twice} is given twice. Give it once.`);
  return variables;
}

function parseLiteral(argument: string): Variable {
  const at = argument.indexOf("=");
  if (at < 1) throw new UserError("Write -e as NAME=VALUE. To choose the function's environment, use --env.");
  return { name: checkedVariable(argument.slice(0, at)), value: argument.slice(at + 1) };
}

function checkedVariable(name: string): string {
  if (VARIABLE_NAME.test(name)) return name;
  throw new UserError(
    'The name of a variable has only letters, digits, "_", "-" and ".", and does not begin with a digit. Correct the name.',
  );
}
