/** Reads the values of a function's variables by the kubelet's rules, and writes them to a file for the runtime. */

import { isUtf8 } from "node:buffer";
import { writeFileSync } from "node:fs";
import { COPY_PREFIX, variablesFileOf, type VariableEntries } from "../api/load-variables.ts";
import type { SpecializeRequest, VariablesRequest } from "../api/protocol.ts";
import { lateVariableProblem, needsFile, variableProblem, type Problem } from "../api/variables.ts";
import { unseal } from "../auth/seal.ts";
import { HttpError } from "../base/http-server.ts";
import { FetcherError } from "./errors.ts";
import type { Downloader } from "./download.ts";
import type { EntryReader } from "./entries.ts";

/** `code` is the function's file or folder. Nothing is written for a function without variables. */
export async function fetchVariables(
  fetcher: Pick<Downloader, "keys">,
  { variables: request }: SpecializeRequest["FetchReq"],
  code: string,
  read: EntryReader,
): Promise<void> {
  const variables = request ? await resolveVariables(opened(fetcher, request), read) : copiedVariables();
  if (variables.length > 0) writeFileSync(variablesFileOf(code), JSON.stringify(variables));
}

function opened({ keys }: Pick<Downloader, "keys">, request: VariablesRequest | string): VariablesRequest {
  const variables = typeof request === "string" ? unseal(keys?.("fetcher") ?? [], request) : request;
  if (!variables)
    throw new HttpError(401, "The variables are encrypted with a key that this pod does not have.");
  return variables as VariablesRequest;
}

/** Returns the variables that the kubelet has set in the runtime. Only now are the keys of `envFrom` known. */
function copiedVariables(): VariableEntries {
  const variables = Object.entries(process.env).flatMap(([name, value = ""]): VariableEntries =>
    name.startsWith(COPY_PREFIX) ? [[name.slice(COPY_PREFIX.length), value]] : [],
  );
  for (const [name] of variables)
    refuse(variableProblem(name), `A Secret or ConfigMap in envFrom has the key ${name}.`);
  return variables;
}

/** A later source takes precedence over an earlier one, and `env` over `envFrom`. */
export async function resolveVariables(
  { env, envFrom, runtime }: VariablesRequest,
  read: EntryReader,
): Promise<VariableEntries> {
  const checked = (name: string, value: Buffer, origin: string): VariableEntries[number] => {
    const text = value.toString();
    refuse(isUtf8(value) ? variableProblem(name, text) : needsFile(name, "is not UTF-8 text"), origin);
    refuse(lateVariableProblem(name, runtime), origin);
    return [name, text];
  };

  const ofSources = envFrom.map(async ({ prefix = "", secretRef, configMapRef }) => {
    const [kind, reference] = secretRef
      ? (["Secret", secretRef] as const)
      : (["ConfigMap", configMapRef] as const);
    const entries = reference && (await read(kind, reference));
    return [...(entries?.data ?? [])].map(([key, value]) =>
      checked(prefix + key, value, `${kind} "${reference?.name ?? ""}" has the key ${key}.`),
    );
  });
  const ofVariables = env.map(async ({ name, value = "", valueFrom }): Promise<VariableEntries> => {
    const reference = valueFrom?.secretKeyRef ?? valueFrom?.configMapKeyRef;
    if (!reference) return [[name, value]];
    const kind = valueFrom?.secretKeyRef ? "Secret" : "ConfigMap";
    const stored = (await read(kind, reference))?.data.get(reference.key);
    if (stored) return [checked(name, stored, `${kind} "${reference.name}" has the key ${reference.key}.`)];
    if (reference.optional) return [];
    const cause = `${kind} "${reference.name}" has no key "${reference.key}", which the variable ${name} needs.`;
    throw new FetcherError(404, "KeyNotFound", `${cause} Add the key, or make the reference optional.`);
  });
  return [...new Map((await Promise.all([...ofSources, ...ofVariables])).flat())];
}

function refuse(problem: Problem | undefined, origin: string): void {
  if (problem) throw new FetcherError(400, problem.reason, `${origin} ${problem.message}`);
}
