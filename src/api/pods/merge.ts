/** Lays an Environment's `container` and `podspec` over what we generate. Zero values count as absent. */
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

/** The fields that `mergePod` passes on. */
export const MERGED_FIELDS: string[] = [...REPLACED, ...ADDED];

/** Values override, maps merge and lists append. The container keeps its name. */
export function mergeContainer(base: Container, override: Partial<Container> | undefined): Container {
  return { ...(merge(base, override) as Container), name: base.name };
}

/** Everything but `containers`. Fields in neither list, the service account among them, are ours alone. */
export function mergePod(base: PodSpec, override: Partial<PodSpec> = {}): PodSpec {
  const replaced = REPLACED.filter((field) => !isZero(override[field])).map((field) => [
    field,
    override[field],
  ]);
  const added = ADDED.map((field) => [field, merge(base[field], override[field])]);
  return { ...base, ...(Object.fromEntries([...replaced, ...added]) as Partial<PodSpec>) };
}

/** The operator's patch. Of its containers, one with the name of one of ours is merged over it, and one with an image is added. */
export function patchPod(base: PodSpec, patch: Partial<PodSpec> = {}): PodSpec {
  const given = patch.containers ?? [];
  const isOurs = ({ name }: Container) => base.containers.some((ours) => ours.name === name);
  const containers = base.containers.map((ours) =>
    mergeContainer(
      ours,
      given.find(({ name }) => name === ours.name),
    ),
  );
  return mergePod(
    { ...base, containers: [...containers, ...given.filter((each) => each.image && !isOurs(each))] },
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
