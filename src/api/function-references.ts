/** Lists the Secrets and ConfigMaps that a Function reads, as files or as variables. */

import type { Fn } from "./kinds.ts";

export type ReferenceKind = "Secret" | "ConfigMap";

export interface Reference {
  name: string;
  optional?: boolean;
}

/** Returns each object of this kind once. It is optional only if every reference to it is. */
export function referencesOf(fn: Fn, kind: ReferenceKind): Reference[] {
  return distinct([...fileReferencesOf(fn, kind), ...variableReferencesOf(fn, kind)]);
}

export function fileReferencesOf({ spec }: Fn, kind: ReferenceKind): (Reference & { mountPath?: string })[] {
  return (kind === "Secret" ? spec.secrets : spec.configmaps) ?? [];
}

export function variableReferencesOf({ spec }: Fn, kind: ReferenceKind): Reference[] {
  const isSecret = kind === "Secret";
  return distinct([
    ...(spec.env ?? []).flatMap(
      ({ valueFrom }) => valueFrom?.[isSecret ? "secretKeyRef" : "configMapKeyRef"] ?? [],
    ),
    ...(spec.envFrom ?? []).flatMap((source) => source[isSecret ? "secretRef" : "configMapRef"] ?? []),
  ]);
}

export function secretNamesOf(fn: Fn): string[] {
  return referencesOf(fn, "Secret").map(({ name }) => name);
}

export function configMapNamesOf(fn: Fn): string[] {
  return referencesOf(fn, "ConfigMap").map(({ name }) => name);
}

function distinct(references: Reference[]): Reference[] {
  const isOptional = new Map<string, boolean>();
  for (const { name, optional = false } of references)
    isOptional.set(name, optional && (isOptional.get(name) ?? true));
  return [...isOptional].map(([name, optional]) => ({ name, optional }));
}
