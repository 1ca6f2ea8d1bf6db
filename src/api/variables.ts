/**
 * The rules for a Function's environment variables. The schema, `clad`, the executor and the fetcher all apply
 * them. A message names a variable and never quotes its value.
 */

import { KIB } from "../base/streams.ts";
import { executorTypeOf, sharesPods } from "./defaults.ts";
import type { Environment, Fn } from "./kinds.ts";
import { builtInRuntimeOf, type RuntimeName } from "./runtimes.ts";
import { RESERVED_PREFIXES, RESERVED_VARIABLES } from "./variable-patterns.ts";

export type Variable = NonNullable<Fn["spec"]["env"]>[number];
export type VariableSource = NonNullable<Fn["spec"]["envFrom"]>[number];

/** A fault in a spec, as the reason and the message of a condition. */
export interface Problem {
  reason: string;
  message: string;
}

/** The variables that a runtime reads only when its process starts, which is before a warm pod has a function. */
const READ_AT_START: Record<RuntimeName, RegExp | undefined> = {
  node: /^(NODE_(EXTRA_CA_CERTS|PATH|DEBUG|NO_WARNINGS|USE_\w+)|UV_THREADPOOL_SIZE|BODY_PARSER_LIMIT|LD_LIBRARY_PATH|OPENSSL_CONF)$/,
  python:
    /^(PYTHON(HASHSEED|IOENCODING|UTF8|WARNINGS|OPTIMIZE|DEVMODE|MALLOC)|RUNTIME_THREADS|WSGI_FRAMEWORK|LD_LIBRARY_PATH|OPENSSL_CONF)$/,
  binary: undefined,
};

/** Linux starts no program that has a longer `NAME=VALUE`. */
const MAX_VARIABLE_BYTES = 128 * KIB - 1;

/** The limit for all literal values of a function together. Each version and each pod spec has a copy of them. */
const MAX_LITERAL_BYTES = 128 * KIB;

export function hasVariables({ spec }: Fn): boolean {
  return Boolean(spec.env?.length || spec.envFrom?.length);
}

/** Returns why a function cannot have this variable, if it cannot. */
export function variableProblem(name: string, value = ""): Problem | undefined {
  if (RESERVED_VARIABLES.includes(name) || RESERVED_PREFIXES.some((prefix) => name.startsWith(prefix)))
    return {
      reason: "ReservedVariable",
      message: `The variable ${name} is reserved, because it affects the runtime. Remove it, or give it another name.`,
    };
  const fault = value.includes("\0")
    ? "has a NUL byte"
    : Buffer.byteLength(`${name}=${value}`) > MAX_VARIABLE_BYTES && "is longer than 128 KiB";
  return fault ? needsFile(name, fault) : undefined;
}

/** Returns the problem of a value that only a file can hold. */
export function needsFile(name: string, fault: string): Problem {
  const fix = "Give it to the function as a file, with --secret or --configmap.";
  return { reason: "InvalidVariable", message: `The value of the variable ${name} ${fault}. ${fix}` };
}

/** Returns a problem if the variable would have no effect on a runtime that is running already. */
export function lateVariableProblem(name: string, runtime: RuntimeName): Problem | undefined {
  if (!READ_AT_START[runtime]?.test(name)) return undefined;
  return unsupported(
    `The ${runtime} runtime reads ${name} only when it starts, which is before this function's variables are set. ` +
      "Set it in the Environment's spec.runtime.container.env, or use --executortype newdeploy.",
  );
}

/** Returns what is wrong with the Function's variables, whatever its Environment is. */
export function variablesProblem({ spec }: Fn): Problem | undefined {
  const variables = spec.env ?? [];
  const bytes = variables.reduce((sum, { value = "" }) => sum + Buffer.byteLength(value), 0);
  if (bytes > MAX_LITERAL_BYTES)
    return {
      reason: "InvalidVariable",
      message: "The values in spec.env are longer than 128 KiB together. Move the long ones to a ConfigMap.",
    };
  return [
    ...variables.map(({ name, value }) => variableProblem(name, value)),
    ...(spec.envFrom ?? []).map(({ prefix = "" }) =>
      RESERVED_PREFIXES.some((each) => prefix.startsWith(each)) ? variableProblem(`${prefix}*`) : undefined,
    ),
  ].find(Boolean);
}

/** Returns why the Environment's pods cannot take the Function's variables, if they cannot. */
export function environmentProblem(fn: Fn, env: Environment): Problem | undefined {
  if (!hasVariables(fn) || executorTypeOf(fn) !== "poolmgr") return undefined;
  const { namespace = "", name = "" } = { ...fn.metadata, ...env.metadata };
  const runtime = builtInRuntimeOf(env);
  if (!runtime)
    return unsupported(
      `With poolmgr, only a built-in runtime can take variables, and Environment "${name}" runs another image. ` +
        `Give the function --executortype newdeploy, or run "clad env update -n ${namespace} --name ${name} --runtime RUNTIME".`,
    );
  if (sharesPods(env) && !fn.spec.onceOnly)
    return unsupported(
      `The poolmgr functions of Environment "${name}" share one process, so they cannot have variables of their own. ` +
        'Give the function --executortype newdeploy, or an Environment whose allowedFunctionsPerContainer is "single".',
    );
  return fn.spec.env?.map((variable) => lateVariableProblem(variable.name, runtime)).find(Boolean);
}

export const VARIABLES_NOT_SUPPORTED = "VariablesNotSupported";

function unsupported(message: string): Problem {
  return { reason: VARIABLES_NOT_SUPPORTED, message };
}
