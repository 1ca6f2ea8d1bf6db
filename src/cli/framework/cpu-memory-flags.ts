/** Defines the flags for CPU and memory, and applies them to a container's resources. */

import type { ResourceRequirements } from "kubernetes-types/core/v1.js";
import { UserError } from "../../base/errors.ts";
import { parseQuantity } from "../../kube/quantity.ts";
import { integer, type Values } from "./flags.ts";

export const RESOURCES = {
  mincpu: integer("the CPU request, in millicores"),
  maxcpu: integer("the CPU limit, in millicores"),
  minmemory: integer("the memory request, in MiB"),
  maxmemory: integer("the memory limit, in MiB"),
};

/**
 * Returns the resources with the flags applied. As in Fission, a missing limit is set to the request. A limit
 * is also raised to a new request that exceeds it.
 */
export function withResources(
  before: ResourceRequirements | undefined,
  flags: Partial<Values<typeof RESOURCES>>,
) {
  const resources = structuredClone(before);
  const kinds = [
    { name: "cpu", unit: "m", min: flags.mincpu, max: flags.maxcpu },
    { name: "memory", unit: "Mi", min: flags.minmemory, max: flags.maxmemory },
  ].filter(({ min, max }) => min ?? max);

  return kinds.reduce<ResourceRequirements | undefined>((result = {}, { name, unit, min, max }) => {
    if (min && max && min > max) throw new UserError(`--min${name} must not be above --max${name}.`);
    const requests = min ? { ...result.requests, [name]: `${min}${unit}` } : result.requests;
    const request = requests?.[name] ?? "0";
    const wanted = max ? `${max}${unit}` : (result.limits?.[name] ?? request);
    // With a limit below the request, the API server would accept the object and then reject every pod.
    const isShort = parseQuantity(wanted) < parseQuantity(request);
    if (isShort && max)
      throw new UserError(`--max${name} is below the current request of ${request}. Give --min${name} too.`);
    const limit = isShort ? request : wanted;
    return { ...result, requests, limits: { ...result.limits, [name]: limit } };
  }, resources);
}
