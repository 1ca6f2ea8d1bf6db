/** Lists the Secrets and ConfigMaps that a Function reads, as files or as variables. */

import type { Fn } from "./kinds.ts";

export function secretNamesOf({ spec }: Fn): string[] {
  return namesOf([
    ...(spec.secrets ?? []),
    ...(spec.env ?? []).map(({ valueFrom }) => valueFrom?.secretKeyRef),
    ...(spec.envFrom ?? []).map(({ secretRef }) => secretRef),
  ]);
}

export function configMapNamesOf({ spec }: Fn): string[] {
  return namesOf([
    ...(spec.configmaps ?? []),
    ...(spec.env ?? []).map(({ valueFrom }) => valueFrom?.configMapKeyRef),
    ...(spec.envFrom ?? []).map(({ configMapRef }) => configMapRef),
  ]);
}

function namesOf(references: ({ name: string } | undefined)[]): string[] {
  return [...new Set(references.flatMap((reference) => reference?.name ?? []))];
}
