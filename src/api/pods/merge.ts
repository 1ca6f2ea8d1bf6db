/**
 * Merges an Environment's `container` and `podspec` into a generated pod spec. Empty values count as absent.
 */

import type { Container, PodSpec } from "kubernetes-types/core/v1.js";
import { isRecord } from "../../base/data.ts";

const REPLACED = [
  "activeDeadlineSeconds",
  "affinity",
  "dnsConfig",
  "dnsPolicy",
  "enableServiceLinks",
  "hostname",
  "nodeName",
  "preemptionPolicy",
  "priority",
  "priorityClassName",
  "restartPolicy",
  "runtimeClassName",
  "schedulerName",
  "securityContext",
  "shareProcessNamespace",
  "subdomain",
  "terminationGracePeriodSeconds",
  "topologySpreadConstraints",
] as const satisfies (keyof PodSpec)[];

const ADDED = [
  "hostAliases",
  "imagePullSecrets",
  "initContainers",
  "nodeSelector",
  "tolerations",
  "volumes",
] as const satisfies (keyof PodSpec)[];

/** The fields that `mergePod` takes from the override. */
export const MERGED_FIELDS: string[] = [...REPLACED, ...ADDED];

/**
 * Merges two containers: values are replaced, maps are merged and lists are appended. The name does not
 * change.
 */
export function mergeContainer(base: Container, override: Partial<Container> | undefined): Container {
  return { ...(merge(base, override) as Container), name: base.name };
}

/**
 * Merges the fields in `MERGED_FIELDS`. Others, such as `containers` and the service account, are left as
 * they are.
 */
export function mergePod(base: PodSpec, override: Partial<PodSpec> = {}): PodSpec {
  const replaced = REPLACED.filter((field) => !isZero(override[field])).map((field) => [
    field,
    override[field],
  ]);
  const added = ADDED.map((field) => [field, merge(base[field], override[field])]);
  return { ...base, ...(Object.fromEntries([...replaced, ...added]) as Partial<PodSpec>) };
}

/**
 * Applies the operator's patch. Its containers are merged into those of the same name, or added if they have
 * an image.
 */
export function patchPod(base: PodSpec, patch: Partial<PodSpec> = {}): PodSpec {
  const given = patch.containers ?? [];
  const isGenerated = ({ name }: Container) => base.containers.some((generated) => generated.name === name);
  const containers = base.containers.map((generated) =>
    mergeContainer(
      generated,
      given.find(({ name }) => name === generated.name),
    ),
  );
  return mergePod(
    { ...base, containers: [...containers, ...given.filter((each) => each.image && !isGenerated(each))] },
    patch,
  );
}

function merge(base: unknown, override: unknown): unknown {
  if (isZero(override)) return base;
  if (Array.isArray(base) && Array.isArray(override)) return [base, override].flat();
  if (!isRecord(override)) return override;
  const fields = isRecord(base) ? base : {};
  return {
    ...fields,
    ...Object.fromEntries(Object.keys(override).map((key) => [key, merge(fields[key], override[key])])),
  };
}

function isZero(value: unknown): boolean {
  return value === undefined || value === null || value === "";
}
