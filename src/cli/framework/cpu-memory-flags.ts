/** The flags for CPU and memory. */
import type { ResourceRequirements } from "kubernetes-types/core/v1.js";
import { UserError } from "../../base/errors.ts";
import { parseQuantity } from "../../kube/quantity.ts";
import { integer, type Values } from "./flags.ts";

export const RESOURCES = {
  mincpu: integer("CPU to request, in millicores"),
  maxcpu: integer("CPU limit, in millicores"),
  minmemory: integer("memory to request, in MiB"),
  maxmemory: integer("memory limit, in MiB"),
};

/** A request without a limit is its own limit, as in Fission, and so is one that outgrows its limit. */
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
    // The object would be accepted, and then every pod refused.
    const isShort = parseQuantity(wanted) < parseQuantity(request);
    if (isShort && max)
      throw new UserError(`--max${name} is below the present request of ${request}. Give --min${name} too.`);
    const limit = isShort ? request : wanted;
    return { ...result, requests, limits: { ...result.limits, [name]: limit } };
  }, resources);
}
